/* Calls delegate.tflite.plugin, if this is a Python process that has the package. Nothing is linked against Python. */

#ifndef PYTHON_H
#define PYTHON_H

#include "records.h"

typedef enum { PYTHON_ABSENT, PYTHON_RAISED, PYTHON_RETURNED } python_outcome;

/* `why` gets the message of an exception. */
python_outcome python_call(const char *function, const void *first, const void *second, void **result, problem *why);

#endif
