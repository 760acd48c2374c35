/* All that the library asks of the operating system and the CPU. */

#ifndef SYSTEM_H
#define SYSTEM_H

#include "records.h"

enum { LEAST_PAGE_BYTES = 4096 };

/* Whether a byte can be read without a signal. One past the end of a mapped file that has shrunk cannot. */
bool is_readable(const void *address);

#endif
