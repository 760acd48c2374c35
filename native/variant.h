/* A partition as compiled for one set of input shapes, and how its tensors reach the executable. */

#ifndef VARIANT_H
#define VARIANT_H

#include "executable.h"
#include "network.h"

/* The memory of the host's tensor with this index, or NULL unless it has one of this size. */
typedef void *(*find_tensor)(void *host, int64_t index, int64_t size);

/* The fields of a variant's record. */
typedef struct {
    span input_shapes, outputs, output_shapes;
    span blobs;     /* none, if there are only copies */
    span arguments; /* for each: the fields of `Argument` in delegate/tflite/compiled.py */
    span copies;    /* for each: the tensor, its source, and the size; a negative source is ~(a blob's position) */
} variant_fields;

typedef struct {
    const network *file;
    variant_fields fields;
    executable *executable;
    void **pointers; /* for the arguments */
    void **staging;  /* for each of them, memory for a copy once one was needed */
} variant;

variant_fields variant_read(span record);

/* It must be unloaded even after a failure. */
bool variant_load(variant *self, const network *file, variant_fields fields, team *helpers, problem *why);
bool variant_run(variant *self, find_tensor find, void *host, problem *why);
void variant_unload(variant *self);

#endif
