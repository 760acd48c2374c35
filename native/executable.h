/* The loader of CpuAcc's executables. It copies the code and fills in its imports. It copies the data, adds a region's
   address to each word that a relocation names, and for each new shape adds a size to each word that is a hole. */

#ifndef EXECUTABLE_H
#define EXECUTABLE_H

#include "team.h"

/* The fields up to `run_steps` match `_Loaded` in backends/cpuacc/runtime/workload.py. */
typedef struct {
    int64_t *data; /* the start of one mapping: the data, the arena, and a block for each thread */
    size_t data_size, mapped_size;
    generated_function run_steps, run;
    uint8_t *code;
    size_t code_size;
    team *team; /* NULL if it runs on one thread */
    bool is_running;
    span messages, first_data, relocations, holes;
    span *blobs;
    size_t blob_count;
    uint64_t room[2];    /* bytes for the arena, and for each thread */
    int64_t *hole_bases; /* what the holes hold before a size is added */
} executable;

bool executable_suits_cpu(span record, problem *why);

/* The first blob is the executable's record, and the others are its weights. They and the team must outlive it. */
EXPORT executable *multidelegate_load(const span *blobs, size_t count, team *helpers, problem *why);
EXPORT void multidelegate_unload(executable *self);

/* The native entry point. `tensors` holds the inputs' and then the outputs' addresses. Returns 0, or an error
   status. */
EXPORT int32_t multidelegate_execute(void *self, void **tensors);

/* Switches code with open sizes to new shapes, using its formulas' `results`. Fails if memory runs out. */
EXPORT bool multidelegate_resize_executable(void *self, const int64_t *results, size_t count);

EXPORT void multidelegate_explain(const executable *self, int32_t status, problem *why);

#endif
