#define _GNU_SOURCE
#include "team.h"

#include <stdlib.h>

#include "system.h"

enum { WORKER_WORD = 2 };           /* the word in an executable's data that holds the helpers' function */
enum { SPIN_NANOSECONDS = 100000 }; /* how long a helper spins after a run, in case another follows */
/* Adding this makes the ticket negative. It also changes the low 32 bits, which are all that a futex compares. */
#define DISMISSED (1 - ((int64_t)1 << 62))

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define ADD(word, amount) __atomic_add_fetch(&(word), amount, __ATOMIC_SEQ_CST)

/* Generated code uses the first four fields; see `Word` in backends/cpuacc/link/atomics.py. The caller and the helpers
   write to different cache lines. */
typedef struct {
    int64_t has_helpers;
    int64_t ticket; /* counts the runs; helpers sleep on it */
    int64_t *work;  /* the data of the executable that ran last */
    _Alignas(64) int64_t sleepers;
    _Alignas(128) int64_t inside; /* how many helpers may be reading an executable's memory */
} shared_words;

typedef struct {
    team *team;
    int number;
    pthread_t thread;
} member;

struct team {
    shared_words shared; /* first, since generated code is given the team's address */
    int size, started;
    int generation; /* the fork generation that started the threads, since a forked child has none of them */
    parallel_loop loop;
    member members[];
};

static parallel_loop loop_for_new_teams;

void multidelegate_use_loop(parallel_loop loop) { __atomic_store_n(&loop_for_new_teams, loop, __ATOMIC_SEQ_CST); }

team *multidelegate_new_team(int threads) {
    if (threads < 2) return NULL;
    const char *stated = getenv("NUMBA_NUM_THREADS");
    const int limit = stated && atoi(stated) > 0 ? atoi(stated) : multidelegate_usable_cpus("");
    if (limit < threads) threads = limit;
    void *memory;
    if (threads < 2 || posix_memalign(&memory, _Alignof(team), sizeof(team) + threads * sizeof(member))) return NULL;
    team *self = memset(memory, 0, sizeof(team));
    self->size = threads;
    return self;
}

int multidelegate_team_size(const team *self) { return self ? self->size : 1; }

static int64_t await_next_ticket(shared_words *shared, int64_t seen) {
    const int64_t deadline = nanoseconds_now() + SPIN_NANOSECONDS;
    while (LOAD(shared->ticket) == seen && nanoseconds_now() < deadline) pause_in_spin_loop();
    while (LOAD(shared->ticket) == seen) {
        ADD(shared->sleepers, 1);
        sleep_on(&shared->ticket, seen);
        ADD(shared->sleepers, -1);
    }
    return LOAD(shared->ticket);
}

void multidelegate_help(team *self, int64_t number) {
    shared_words *shared = &self->shared;
    name_this_thread(self->loop ? "CpuAcc prange" : "CpuAcc pool");
    for (int64_t ticket = 0; (ticket = await_next_ticket(shared, ticket)) > 0;) {
        ADD(shared->inside, 1);
        int64_t *work = LOAD(shared->work);
        fetch_code_anew();
        if (work) ((generated_function)work[WORKER_WORD])(work, number, 0, NULL);
        ADD(shared->inside, -1);
    }
}

static void *run_member(void *argument) {
    const member *me = argument;
    if (me->team->loop) me->team->loop(me->team, me->team->size - 1);
    else multidelegate_help(me->team, me->number);
    return NULL;
}

static bool has_threads_here(const team *self) { return self && LOAD(self->generation) == fork_generation(); }

void team_start(team *self) {
    if (!self || has_threads_here(self)) return;
    if (__atomic_exchange_n(&self->generation, fork_generation(), __ATOMIC_SEQ_CST) == fork_generation()) return;
    self->shared = (shared_words){0};
    self->loop = LOAD(loop_for_new_teams);
    /* If a helper cannot start, the others take over its work. */
    for (self->started = 0; self->started < (self->loop ? 1 : self->size - 1); self->started++) {
        member *next = &self->members[self->started];
        *next = (member){.team = self, .number = self->started + 1};
        if (!start_thread(&next->thread, run_member, next)) break;
    }
    self->shared.has_helpers = self->started > 0;
}

void team_forget(team *self, void *data) {
    if (!has_threads_here(self)) return;
    int64_t *expected = data;
    __atomic_compare_exchange_n(&self->shared.work, &expected, NULL, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    while (LOAD(self->shared.inside)) yield_core();
}

void multidelegate_free_team(team *self) {
    if (has_threads_here(self)) {
        ADD(self->shared.ticket, DISMISSED);
        wake_all(&self->shared.ticket);
        for (int i = 0; i < self->started; i++) pthread_join(self->members[i].thread, NULL);
    }
    free(self);
}
