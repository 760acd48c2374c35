/* The loader of CpuAcc's executables, as backends/cpuacc/runtime/workload.py is in Python. */

#ifndef EXECUTABLE_H
#define EXECUTABLE_H

#include "network.h"
#include "team.h"

typedef struct {
    uint8_t *code, *memory;
    size_t code_size, memory_size;
    generated_function run, serve, dismiss;
    team *team; /* NULL if it runs on one thread */
    span messages;
} executable;

/* `blobs` has the positions of the executable and then of its weights. */
bool executable_suits_cpu(const network *file, span blobs, problem *why);
bool executable_load(executable *self, const network *file, span blobs, team *helpers, problem *why);
bool executable_run(executable *self, void **tensors, problem *why);
void executable_unload(executable *self);

#endif
