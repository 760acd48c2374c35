/* What we do to the host's tensors. */

#ifndef TENSORS_H
#define TENSORS_H

#include "tflite.h"

/* NULL if there is no such tensor. It is valid only until the host adds one. */
tflite_tensor *tensor_at(tflite_context *context, int64_t index);

bool has_integers(span field, const tflite_array *array);

/* `rows`, unless it is negative, takes the place of the first extent. */
bool resize_tensor(tflite_context *context, int64_t index, span shape, int rows, problem *why);

/* Tells the host that a tensor's shape is known only once its node has run. */
EXPORT void multidelegate_make_dynamic(tflite_context *context, int64_t index);

/* Gives memory and first values to the resource variables that we keep. `fields` has those of `KeptVariable` in
   delegate/tflite/host/context.py for each. To be called while the subgraph is offered. */
EXPORT bool multidelegate_install_variables(tflite_context *context, const int64_t *fields, size_t count, problem *why);

#endif
