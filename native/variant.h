/* A partition as compiled for one set of inputs, or for a range of them.
   delegate/runtime/store/variant.py writes its record, and docs/reference/formats.md has the layout. */

#ifndef VARIANT_H
#define VARIANT_H

#include "executable.h"
#include "network.h"

enum { NONE = -1, MOST_AXES = 16 };

/* An input or a result. */
typedef struct {
    int64_t tensor;  /* the host's, or NONE */
    int64_t length;  /* for a result with padding rows: the slot that holds the number of valid rows */
    int64_t partner; /* for an input: the result that may overwrite it in place */
    int64_t element_size;
    span extents; /* a negative one is ~(a position among the results of the formulas) */
    int64_t size; /* in bytes, at the present extents */
    void *found;  /* the host's memory in the last run */
    void *own;    /* our own buffer, allocated when first needed */
    int64_t own_size;
    bool is_staged;
} slot;

/* A result that the code does not write. It is copied from another slot, or from a constant. */
typedef struct {
    int64_t destination, source;
    span constant;
} copy;

/* The entry points that run a workload without Python. `run` is NULL if there are only copies. */
typedef struct {
    int32_t (*run)(void *context, void **tensors);
    bool (*resize)(void *context, const int64_t *results, size_t count);
    void *context;
} native_entry;

/* The inputs that a variant accepts. Their shapes, and then their integer values, are treated as one list of
   numbers. */
typedef struct {
    span shapes, values; /* of the example that it was compiled for */
    span places;         /* for each number: its index among the formulas' arguments, or NONE. Empty if none is open. */
    span formulas;
    int64_t *work, *results; /* the formulas' arguments and temporaries, and their results */
    int64_t *sized_for;      /* the arguments that the slots and the code are now sized for */
    size_t argument_count, result_count;
    bool is_sized;
} fit;

typedef struct variant {
    fit fit;
    bool is_handed_back;                           /* it has no code, and the host's own kernels run */
    slot *slots;                                   /* the inputs, and then the results */
    size_t slot_count, input_count, resized_count; /* we set the shapes of the first `resized_count` results */
    void **addresses;                              /* of the slots, in this run */
    int64_t *arguments;                            /* the slots that the code takes */
    void **argument_addresses;
    size_t argument_count;
    copy *copies;
    size_t copy_count;
    native_entry entry;
    span *blobs; /* if it is from a file: its executable, and then the weights */
    size_t blob_count;
    executable *executable;
    int64_t id; /* if it is from Python: its id there, which is never 0 */
    bool runs_in_python, needs_values;
    struct variant *next;
} variant;

/* Reads a variant from a record. Python must keep the record and the constants alive. */
variant *variant_read(span record, const span *constants, size_t constant_count, problem *why);
variant *variant_read_from_file(span record, const network *file, problem *why);
void variant_free(variant *self);

/* Loads the executable of a variant that came from a file. */
bool variant_load(variant *self, team *helpers, problem *why);
void variant_unload(variant *self);

/* Allocates a variant with room for `most` slots, arguments and copies, for a reader to fill in. */
variant *variant_new(size_t most);
bool variant_read_version_2(variant **self, span record, const network *file);

#endif
