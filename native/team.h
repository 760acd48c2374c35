/* The threads that help a caller with its runs. What they do is generated code: backends/cpuacc/link/team_code.py. */

#ifndef TEAM_H
#define TEAM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef int32_t (*generated_function)(void *data, int64_t, int64_t, void *);

typedef struct team team;

/* It has no more threads than this process has CPUs. NULL if that leaves just one, or there is no memory. */
team *team_new(int threads);
int team_size(const team *self);

/* Starts the helpers, unless they run already, in code that must stay mapped until `team_stop`. */
void team_start(team *self, generated_function serve, generated_function dismiss);

/* Ends the helpers. Until then they may be reading the memory of any executable that ran. */
void team_stop(team *self);
void team_free(team *self);

#endif
