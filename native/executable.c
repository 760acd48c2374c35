#define _GNU_SOURCE
#include "executable.h"

#include <dlfcn.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "system.h"

/* These must match backends/cpuacc/runtime/executable.py. */
enum { TEAM_WORD, THREADS_WORD, THREAD_BYTES_WORD = 6 };
enum { THREAD_BLOCKS = -1, DATA, CODE, MEMORY, FIRST_BLOB };
enum { RUN, RUN_STEPS };
enum { ARENA_BYTES, THREAD_BYTES, LEAST_THREADS };
enum { LINE_BYTES = 128, STUB_BYTES = 16, SLOT_OFFSET = 8 };
#define MOST_BYTES ((uint64_t)1 << 48)

/* The functions that generated code is known to call. A table, unlike dlsym, also works in a static program. */
#define IMPORT(name) {#name, (void (*)(void))name}
#define IN_BOTH_WIDTHS(name) IMPORT(name), IMPORT(name##f)
static const struct {
    const char *name;
    void (*address)(void);
} imports[] = {
    IMPORT(clock_gettime),  IMPORT(memcpy),           IMPORT(memmove),           IMPORT(memset),
    IMPORT(sched_yield),    IMPORT(syscall),          IN_BOTH_WIDTHS(atan2),     IN_BOTH_WIDTHS(ceil),
    IN_BOTH_WIDTHS(cos),    IN_BOTH_WIDTHS(erf),      IN_BOTH_WIDTHS(exp),       IN_BOTH_WIDTHS(exp2),
    IN_BOTH_WIDTHS(floor),  IN_BOTH_WIDTHS(fma),      IN_BOTH_WIDTHS(fmod),      IN_BOTH_WIDTHS(log),
    IN_BOTH_WIDTHS(pow),    IN_BOTH_WIDTHS(round),    IN_BOTH_WIDTHS(roundeven), IN_BOTH_WIDTHS(sin),
    IN_BOTH_WIDTHS(sincos), IN_BOTH_WIDTHS(sqrt),     IN_BOTH_WIDTHS(tanh),      IN_BOTH_WIDTHS(trunc),
    IMPORT(rintf),
};

#pragma weak dlsym

/* Looks in the table first. Another release of LLVM may call a C library function that is not listed there. */
static void *address_of(span name) {
    for (size_t i = 0; i < sizeof imports / sizeof *imports; i++)
        if (is_text(name, imports[i].name)) return (void *)imports[i].address;
    char text[100];
    snprintf(text, sizeof text, "%.*s", (int)(name.size < sizeof text ? name.size : 0), (const char *)name.start);
    return dlsym ? dlsym(RTLD_DEFAULT, text) : NULL;
}

bool executable_suits_cpu(span record, problem *why) {
    if (!record.size) return DAMAGED(why);
    span target = take(&record), architecture = take(&record), required = take(&record);
    return cpu_can_run(architecture, required) || refuse_cpu(target, is_text(architecture, ARCHITECTURE), why);
}

static bool load_code(executable *self, span code, span names, problem *why) {
    if (!code.size || field_count(names) > code.size / STUB_BYTES) return DAMAGED(why);
    if (!(self->code = map_zeros(self->code_size = code.size))) return FAIL(why, "out of memory");
    memcpy(self->code, code.start, code.size);
    for (uint8_t *stub = self->code; names.size; stub += STUB_BYTES) {
        span name = take(&names);
        const void *address = address_of(name);
        if (!address) return FAIL(why, "it calls %.*s, which this library lacks", TEXT(name));
        memcpy(stub + SLOT_OFFSET, &address, sizeof address);
    }
    return multidelegate_make_executable(self->code, code.size, why);
}

static bool relocate(executable *self) {
    const uint8_t *start = (uint8_t *)self->data, *arena = start + self->data_size;
    const uint8_t *own_regions[] = {arena + self->room[ARENA_BYTES], start, self->code, arena};
    for (size_t i = 0; i < integer_count(self->relocations); i += 2) {
        const uint64_t word = integer(self->relocations, i), region = integer(self->relocations, i + 1);
        const uint64_t own = region - THREAD_BLOCKS, blob = region - FIRST_BLOB + 1;
        const uint8_t *base = own <= FIRST_BLOB ? own_regions[own] : blob < self->blob_count ? self->blobs[blob].start : NULL;
        if (word >= integer_count(self->first_data) || !base) return false;
        self->data[word] = (uintptr_t)base + self->data[word];
    }
    for (size_t i = 0; i < integer_count(self->holes); i += 2) {
        const int64_t word = integer(self->holes, i);
        if (word < ~THREAD_BYTES || word >= (int64_t)integer_count(self->first_data)) return false;
        if (word >= 0) self->hole_bases[i / 2] = self->data[word];
    }
    return true;
}

/* Maps new memory of the sizes in `room`, and resets the data to its state before the first run. */
static bool map_memory(executable *self, const uint64_t room[2], problem *why) {
    if (room[ARENA_BYTES] > MOST_BYTES || room[THREAD_BYTES] > MOST_BYTES) return FAIL(why, "out of memory");
    const int threads = multidelegate_team_size(self->team);
    const size_t size = self->data_size + room[ARENA_BYTES] + threads * room[THREAD_BYTES];
    uint8_t *memory = map_zeros(size);
    if (!memory) return FAIL(why, "out of memory");
    team_forget(self->team, self->data);
    unmap(self->data, self->mapped_size);
    self->data = memcpy(memory, self->first_data.start, self->first_data.size);
    self->mapped_size = size;
    memcpy(self->room, room, sizeof self->room);
    self->data[TEAM_WORD] = (intptr_t)self->team;
    self->data[THREADS_WORD] = threads;
    self->data[THREAD_BYTES_WORD] = room[THREAD_BYTES];
    return relocate(self) || DAMAGED(why);
}

static bool load(executable *self, const span *blobs, size_t count, team *helpers, problem *why) {
    span record = blobs[0];
    if (!executable_suits_cpu(record, why)) return false;
    for (int about_the_cpu = 0; about_the_cpu < 3; about_the_cpu++) take(&record);
    span code = take(&record), names = take(&record), functions = take(&record), sizes = take(&record);
    self->first_data = take(&record);
    self->relocations = take(&record);
    self->messages = take(&record);
    for (int for_python = 0; for_python < 3; for_python++) take(&record);
    self->holes = take(&record);
    self->hole_bases = calloc(integer_count(self->holes) + 1, sizeof(int64_t));
    if (!self->hole_bases || !(self->blobs = calloc(count, sizeof(span)))) return FAIL(why, "out of memory");
    memcpy(self->blobs, blobs, (self->blob_count = count) * sizeof(span));

    if (!load_code(self, code, names, why)) return false;
    for (int i = RUN; i <= RUN_STEPS; i++)
        if ((uint64_t)integer(functions, i) >= code.size) return DAMAGED(why);
    self->run = (generated_function)(self->code + integer(functions, RUN));
    self->run_steps = (generated_function)(self->code + integer(functions, RUN_STEPS));

    int64_t least_threads = integer(sizes, LEAST_THREADS);
    self->team = least_threads > 1 && least_threads <= multidelegate_team_size(helpers) ? helpers : NULL;
    if (integer_count(self->first_data) <= THREAD_BYTES_WORD) return DAMAGED(why);
    self->data_size = self->first_data.size + -self->first_data.size % LINE_BYTES;
    return map_memory(self, (uint64_t[]){integer(sizes, ARENA_BYTES), integer(sizes, THREAD_BYTES)}, why);
}

executable *multidelegate_load(const span *blobs, size_t count, team *helpers, problem *why) {
    executable *self = calloc(1, sizeof *self);
    if (self ? load(self, blobs, count, helpers, why) : FAIL(why, "out of memory")) return self;
    multidelegate_unload(self);
    return NULL;
}

void multidelegate_unload(executable *self) {
    if (!self) return;
    team_forget(self->team, self->data);
    unmap(self->code, self->code_size);
    unmap(self->data, self->mapped_size);
    free(self->blobs);
    free(self->hole_bases);
    free(self);
}

int32_t multidelegate_execute(void *context, void **tensors) {
    executable *self = context;
    /* The process was forked during a run. Run on one thread, or the workers would wait for its unfinished tasks. */
    if (self->is_running) self->data[TEAM_WORD] = 0;
    self->is_running = true;
    team_start(self->team);
    fetch_code_anew(); /* another thread may have loaded it */
    int32_t status = self->run(self->data, (intptr_t)tensors, 0, NULL);
    self->is_running = false;
    return status;
}

/* Safe while a worker thread is still leaving the last run, since it reads none of the holes. */
bool multidelegate_resize_executable(void *context, const int64_t *results, size_t count) {
    executable *self = context;
    uint64_t room[2] = {self->room[ARENA_BYTES], self->room[THREAD_BYTES]};
    const int64_t *holes = (const int64_t *)self->holes.start, *end = holes + integer_count(self->holes) / 2 * 2;
    for (const int64_t *hole = holes; hole < end; hole += 2) {
        if ((uint64_t)hole[1] >= count) return false;
        const uint64_t needed = results[hole[1]]; /* reserve twice this, since unused pages cost nothing */
        if (hole[0] < 0 && needed > room[~hole[0]]) room[~hole[0]] = 2 * (needed + -needed % LINE_BYTES);
    }
    if (memcmp(room, self->room, sizeof room) && !map_memory(self, room, &(problem){0})) return false;
    for (const int64_t *hole = holes; hole < end; hole += 2)
        if (hole[0] >= 0) self->data[hole[0]] = (uint64_t)self->hole_bases[(hole - holes) / 2] + results[hole[1]];
    return true;
}

void multidelegate_explain(const executable *self, int32_t status, problem *why) {
    span messages = self->messages, message = messages;
    while (status-- > 0 && messages.size) message = take(&messages);
    (void)FAIL(why, "%.*s", TEXT(message));
}
