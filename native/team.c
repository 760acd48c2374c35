#define _GNU_SOURCE
#include "team.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IS_OPEN = 0, SHARED_WORDS = 32 }; /* `Word` in backends/cpuacc/runtime/team.py */

typedef struct {
    team *team;
    int number;
    pthread_t thread;
} helper;

struct team {
    int64_t shared[SHARED_WORDS]; /* first, since generated code is given the team's address */
    int size, started;
    pid_t process; /* a forked child has no helpers, and finishes each run by itself */
    generated_function serve, dismiss;
    helper helpers[];
};

team *team_new(int threads) {
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed) && CPU_COUNT(&allowed) < threads) threads = CPU_COUNT(&allowed);
    void *memory;
    if (threads < 2 || posix_memalign(&memory, 128, sizeof(team) + threads * sizeof(helper))) return NULL;
    team *self = memset(memory, 0, sizeof(team));
    self->size = threads;
    return self;
}

int team_size(const team *self) { return self ? self->size : 1; }

static void *help(void *argument) {
    const helper *me = argument;
    me->team->serve(me->team->shared, me->number, 0, NULL);
    return NULL;
}

void team_start(team *self, generated_function serve, generated_function dismiss) {
    if (self->serve) return;
    self->serve = serve;
    self->dismiss = dismiss;
    self->process = getpid();
    sigset_t all, before; /* signals are for the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; self->started < self->size - 1; self->started++) { /* the work of a helper that cannot start is taken over */
        helper *next = &self->helpers[self->started];
        *next = (helper){.team = self, .number = self->started + 1};
        if (pthread_create(&next->thread, NULL, help, next)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    self->shared[IS_OPEN] = self->started > 0;
}

void team_stop(team *self) {
    if (!self || !self->serve) return;
    if (self->process == getpid()) {
        self->dismiss(self->shared, 0, 0, NULL);
        for (int i = 0; i < self->started; i++) pthread_join(self->helpers[i].thread, NULL);
    }
    memset(self->shared, 0, sizeof self->shared);
    self->serve = NULL;
    self->started = 0;
}

void team_free(team *self) {
    team_stop(self);
    free(self);
}
