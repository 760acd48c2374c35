/* All that the library asks of the operating system and the CPU. */

#ifndef SYSTEM_H
#define SYSTEM_H

#include <pthread.h>

#include "records.h"

#if defined(__x86_64__)
#define ARCHITECTURE "x86_64"
#elif defined(__aarch64__)
#define ARCHITECTURE "aarch64"
#else
#error "multidelegate needs 64-bit Linux on x86-64 or Arm"
#endif

enum { LEAST_PAGE_BYTES = 4096, CPU_WORDS = 7 };

/* The features that the CPU reports. delegate/backend/machine_code/cpu.py names the bits. */
EXPORT const uint32_t *multidelegate_cpu_words(void);

/* `required` has the bits of those words that some code needs. */
bool cpu_can_run(span architecture, span required);

/* Writes to `why` that code for these targets cannot run here, and returns false. */
bool refuse_cpu(span targets, bool has_architecture, problem *why);

/* How many CPUs this process may keep busy, by its affinity and its cgroups' quotas. /proc and /sys lie under `root`. */
EXPORT int multidelegate_usable_cpus(const char *root);

/* Whether a byte can be read without a signal. That fails past the end of a mapped file that was truncated. */
bool is_readable(const void *address);

/* Release the pages from either function with `unmap`, which also accepts NULL. */
uint8_t *map_zeros(size_t size);
bool map_file(span *file, const char *path, problem *why);
void unmap(const void *start, size_t size);

/* Makes whole pages of machine code executable. */
EXPORT bool multidelegate_make_executable(uint8_t *code, size_t size, problem *why);

/* Starts a thread with all signals blocked, so that they go to the program's own threads. */
bool start_thread(pthread_t *thread, void *(*function)(void *), void *argument);
void name_this_thread(const char *name);

/* A number that is greater in a forked child than in its parent, and never 0. */
int fork_generation(void);

int64_t nanoseconds_now(void);
/* Arm requires this of a thread before it runs code that another thread has written. */
void fetch_code_anew(void);

void pause_in_spin_loop(void);
void yield_core(void);

/* Sleeps until `wake_all`, unless the low half of the word differs from that of `seen`. It may return early. */
void sleep_on(int64_t *word, int64_t seen);
void wake_all(int64_t *word);

#endif
