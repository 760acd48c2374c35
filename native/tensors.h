/* Helpers for TFLite's tensors. */

#ifndef TENSORS_H
#define TENSORS_H

#include "tflite.h"

/* NULL if there is no such tensor. It is valid only until the host adds one. */
tflite_tensor *tensor_at(tflite_context *context, int64_t index);

bool has_integers(span field, const tflite_array *array);

bool resize_tensor(tflite_context *context, int64_t index, const int64_t *shape, size_t rank, problem *why);

/* The interpreter refuses to hand out an empty tensor that has memory. */
void free_if_empty(tflite_tensor *tensor);

/* Tells the host that a tensor's shape is known only once its node has run. */
void make_dynamic(tflite_tensor *tensor);

/* Allocates zeros that live as long as the interpreter, in a new tensor of this subgraph. NULL if memory runs out. */
void *lasting_memory(tflite_context *context, size_t size);

#endif
