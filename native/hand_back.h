/* Runs a partition on the host's own kernels: the last resort, for inputs that we have no code for.

   The host cannot take a node back. But it keeps each replaced node with its kernel, so we call their `prepare` and
   `invoke` as it would have. Its arena has no room for the tensors between them, which we make dynamic. */

#ifndef HAND_BACK_H
#define HAND_BACK_H

#include "variables.h"

/* What the partitions of a subgraph share. */
typedef struct {
    tflite_context *context;
    tflite_get_node get_node; /* the host takes these two out of the context once the delegate has chosen */
    tflite_acquire_context acquire_context;
    size_t tensor_capacity; /* what the host's array is known to have room for */
    tflite_array **temporaries; /* by node, the lists that we keep from the host */
    size_t node_capacity;
} host_subgraph;

void host_subgraph_free(host_subgraph *self);

typedef struct {
    host_subgraph *host;
    const kept_variables *variables;
    span nodes;   /* in running order. Those of other partitions whose constants these read are among them. */
    span outputs; /* which the host has planned for */
    const tflite_array *own_nodes, *exported; /* the host's lists for the partition */
    size_t prepared;                          /* how many nodes are */
    bool is_in_use;
} host_kernels;

/* They go as far as the host would: up to a node whose shapes only a run shows. */
bool host_kernels_prepare(host_kernels *self, problem *why);

/* After `host_kernels_prepare`, or else `host_kernels_defer`, which leaves all preparing to the run. */
bool host_kernels_invoke(host_kernels *self, problem *why);
void host_kernels_defer(host_kernels *self);

/* To be called before code of ours runs again. */
void host_kernels_release(host_kernels *self);

#endif
