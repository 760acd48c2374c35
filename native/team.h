/* The threads that help a caller with its runs. A run announces itself to them from generated code, and they then call
   its worker function: see backends/cpuacc/link/driver.py. */

#ifndef TEAM_H
#define TEAM_H

#include "records.h"

typedef int32_t (*generated_function)(void *data, int64_t, int64_t, void *);

/* NULL stands for the caller alone. */
typedef struct team team;

/* Its size, which counts the caller, is at most NUMBA_NUM_THREADS, or else the number of CPUs that may be used. */
EXPORT team *multidelegate_new_team(int threads);
EXPORT int multidelegate_team_size(const team *self);
EXPORT void multidelegate_free_team(team *self);

/* Starts the helpers, unless they already run in this process. */
void team_start(team *self);

/* Returns once no helper reads this executable's data. A run does not wait for helpers that find no work left. */
void team_forget(team *self, void *data);

/* Be the helper with this number, counted from 1, until the team is freed. */
EXPORT void multidelegate_help(team *self, int64_t number);

/* Teams that start from now on get their threads from `loop`, which calls `multidelegate_help` with each number in
   parallel. Without one they start POSIX threads. backends/cpuacc/runtime/numba_loop.py supplies it. */
typedef void (*parallel_loop)(team *, int64_t helpers);
EXPORT void multidelegate_use_loop(parallel_loop loop);

#endif
