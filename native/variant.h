/* A partition as compiled for one set of input shapes, and how a run gets the host's tensors to it.
   delegate/runtime/store/variant.py writes its record, and docs/formats.md has the layout. */

#ifndef VARIANT_H
#define VARIANT_H

#include "executable.h"
#include "network.h"

enum { NONE = -1 };

/* An input or a result. */
typedef struct {
    int64_t tensor;  /* the host's, or NONE */
    int64_t size;    /* in bytes */
    int64_t length;  /* for a result of which only some rows count: the slot that says how many */
    int64_t partner; /* for an input: the result that the code may write over it */
    span shape;
    void *found; /* the host's memory in the last run */
    void *own;   /* memory of ours, once some was needed */
    bool is_staged;
} slot;

/* A result that the code does not write. It repeats another slot, or else is a constant. */
typedef struct {
    int64_t destination, source;
    span constant;
} copy;

typedef struct {
    span input_tensors, input_shapes; /* what it was compiled for */
    slot *slots;                      /* the inputs, and then the results */
    size_t slot_count, input_count, resized_count; /* the first results are those whose shapes we set */
    void **addresses;                              /* of the slots, in this run */
    int64_t *arguments;                            /* the slots that the code takes */
    void **argument_addresses;
    size_t argument_count;
    copy *copies;
    size_t copy_count;
    span *blobs; /* from a file: its executable, and then the weights */
    size_t blob_count;
    executable *executable;
    int32_t (*entry)(void *context, void **tensors); /* NULL if there are only copies */
    void *context;
} variant;

/* The memory of the host's tensor with this index, or NULL unless it has one of this size. */
typedef void *(*find_tensor)(void *host, int64_t index, int64_t size);

/* Each of these three leaves something to free, even after a failure. */

/* From a record that Python keeps alive, as it does the constants. */
bool variant_read(variant *self, span record, const span *constants, size_t constant_count, problem *why);
/* `input_tensors` are those of its partition in the file. */
bool variant_read_from_file(variant *self, span record, span input_tensors, const network *file, problem *why);
bool variant_load(variant *self, team *helpers, problem *why);
void variant_free(variant *self);

/* A run has two steps. The first fills in `addresses`, and the second returns the status of the code. */
bool variant_find_tensors(variant *self, find_tensor find, void *host, problem *why);
int32_t variant_execute(variant *self);

/* For the readers: makes room for at most this many slots, arguments, copies and blobs. */
bool variant_allocate(variant *self, size_t most, problem *why);
bool variant_read_version_2(variant *self, span record, span input_tensors, const network *file, problem *why);

#endif
