/* A thread pool whose helper threads join a caller's runs. Generated code announces a run to them, and they then call
   its worker function: see backends/cpuacc/link/driver.py. */

#ifndef TEAM_H
#define TEAM_H

#include "records.h"

typedef int32_t (*generated_function)(void *data, int64_t, int64_t, void *);

/* A NULL team means that the caller runs alone. */
typedef struct team team;

/* The size includes the caller. It is capped at NUMBA_NUM_THREADS if that is set, and otherwise at the usable CPUs. */
EXPORT team *multidelegate_new_team(int threads);
EXPORT int multidelegate_team_size(const team *self);
EXPORT void multidelegate_free_team(team *self);

/* Starts the helpers, unless they already run in this process. */
void team_start(team *self);

/* Waits until no helper reads this executable's data. This is needed since a run does not wait for idle helpers. */
void team_forget(team *self, void *data);

/* Runs the loop of helper `number`, counted from 1, until the team is freed. */
EXPORT void multidelegate_help(team *self, int64_t number);

/* Teams that start from now on get their threads from `loop`, which calls `multidelegate_help` with each number in
   parallel. Without one they start POSIX threads. backends/cpuacc/runtime/numba_loop.py supplies it. */
typedef void (*parallel_loop)(team *, int64_t helpers);
EXPORT void multidelegate_use_loop(parallel_loop loop);

#endif
