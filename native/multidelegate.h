/* Runs a model that `delegate compile` has compiled whole, with neither TFLite nor Python.
   See docs/deploying/without-python.md.

   A model serves one thread at a time. Any number of models may run at once. */

#ifndef MULTIDELEGATE_H
#define MULTIDELEGATE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct multidelegate_model multidelegate_model;

/* The commonest element types. Every type has the same number as in TfLiteType. */
enum {
    MULTIDELEGATE_FLOAT32 = 1,
    MULTIDELEGATE_INT32 = 2,
    MULTIDELEGATE_UINT8 = 3,
    MULTIDELEGATE_INT64 = 4,
    MULTIDELEGATE_BOOL = 6,
    MULTIDELEGATE_INT16 = 7,
    MULTIDELEGATE_INT8 = 9,
    MULTIDELEGATE_FLOAT16 = 10
};

/* An input or an output. It and all that it points to belong to the model. */
typedef struct {
    const char *name; /* as `delegate run` and `delegate explain` show it */
    int type;
    int rank;
    const int64_t *shape;
    double scale; /* real = scale * (stored - zero_point); the scale is 0 if the tensor is not quantised */
    int64_t zero_point;
    size_t size; /* in bytes */
    void *data;  /* in row-major order */
} multidelegate_tensor;

/* Returns NULL on failure, and puts the cause into `error`. With 0 threads, it takes the number that the file suggests.
   The file holds machine code, so open only one that you trust, and do not write to it while it is open. */
multidelegate_model *multidelegate_open(const char *path, int threads, char *error, size_t error_size);

/* The inputs and outputs in the model's order. Both return NULL for an index past the last. */
const multidelegate_tensor *multidelegate_input(const multidelegate_model *model, int index);
const multidelegate_tensor *multidelegate_output(const multidelegate_model *model, int index);

/* Resizes the inputs to shapes that the file has code for, and the outputs to match. `shapes` has, for each input, as
   many extents as its rank, or NULL to keep its shape. A tensor that changes gets new `data`. Returns NULL on success,
   or else an error message. */
const char *multidelegate_resize(multidelegate_model *model, const int64_t *const *shapes);

/* Computes the outputs from the inputs, and updates a recurrent model's state. Returns NULL on success, or else an
   error message, such as for an index out of range. The message is valid until the next call. */
const char *multidelegate_run(multidelegate_model *model);

void multidelegate_close(multidelegate_model *model);

/* The same library as a delegate, for TfLiteInterpreterOptionsAddDelegate or ModifyGraphWithDelegate. The options are
   pairs of text, such as "cached-network-filepath" and a path. On failure it calls `report_error` and returns NULL.
   Destroy a delegate after the interpreters that use it. */
struct TfLiteDelegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values, size_t count,
                                                     void (*report_error)(const char *message));
void tflite_plugin_destroy_delegate(struct TfLiteDelegate *delegate);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
