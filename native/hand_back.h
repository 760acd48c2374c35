/* Runs a partition on TFLite's own kernels: the last resort, for inputs that we have no code for.

   TFLite cannot undo a delegation. But it keeps each replaced node with its kernel, so we call their `prepare` and
   `invoke` as it would have. Its arena has no room for the tensors between them, so we make those dynamic. */

#ifndef HAND_BACK_H
#define HAND_BACK_H

#include "variables.h"

/* What the partitions of a subgraph share. */
typedef struct {
    tflite_context *context;
    tflite_get_node get_node; /* TFLite removes these two from the context after delegation */
    tflite_acquire_context acquire_context;
    size_t tensor_capacity; /* a lower bound on the capacity of TFLite's tensor array */
    tflite_array **temporaries; /* for each node, the list that we hide from TFLite */
    size_t node_capacity;
} host_subgraph;

void host_subgraph_free(host_subgraph *self);

typedef struct {
    host_subgraph *host;
    const kept_variables *variables;
    span nodes;   /* in execution order, including other partitions' nodes that compute their constants */
    span outputs; /* TFLite has planned memory for these */
    const tflite_array *own_nodes, *exported; /* the host's lists for the partition */
    size_t prepared;                          /* how many of the nodes are prepared */
    bool is_in_use;
} host_kernels;

/* Prepares the nodes as TFLite would: up to the first whose shapes are known only after a run. */
bool host_kernels_prepare(host_kernels *self, problem *why);

/* Call it after `host_kernels_prepare`, or after `host_kernels_defer`, which leaves all preparing to the run. */
bool host_kernels_invoke(host_kernels *self, problem *why);
void host_kernels_defer(host_kernels *self);

/* Call this before our own code runs again. */
void host_kernels_release(host_kernels *self);

#endif
