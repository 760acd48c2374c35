#include "tensors.h"

#include <stdlib.h>

tflite_array *array_new(size_t size) {
    tflite_array *array = malloc(sizeof(tflite_array) + size * sizeof(int));
    if (array) array->size = (int)size;
    return array;
}

tflite_array *array_copy(const tflite_array *array) {
    tflite_array *copy = array_new(array->size);
    if (copy) memcpy(copy->data, array->data, array->size * sizeof(int));
    return copy;
}

tflite_tensor *tensor_at(tflite_context *context, int64_t index) {
    return (uint64_t)index < context->tensors_size ? &context->tensors[index] : NULL;
}

bool has_integers(span field, const tflite_array *array) {
    bool same = integer_count(field) == (size_t)(array ? array->size : 0);
    for (size_t i = 0; same && i < integer_count(field); i++) same = integer(field, i) == array->data[i];
    return same;
}

bool resize_tensor(tflite_context *context, int64_t index, const int64_t *shape, size_t rank, problem *why) {
    tflite_tensor *tensor = tensor_at(context, index);
    if (!tensor) return DAMAGED(why);
    const bool has_shape = tensor->dims && has_integers((span){(const uint8_t *)shape, 8 * rank}, tensor->dims);
    if (has_shape && (tensor->allocation_type != DYNAMIC || (tensor->data && tensor->bytes))) return true;
    tflite_array *dims = array_new(rank);
    for (size_t axis = 0; dims && axis < rank; axis++) dims->data[axis] = (int)shape[axis];
    if (!dims || context->ResizeTensor(context, tensor, dims) != OK) return FAIL(why, "tensor %ld cannot be resized", index);
    free_if_empty(tensor);
    return true;
}

void free_if_empty(tflite_tensor *tensor) {
    if (tensor->allocation_type != DYNAMIC || tensor->bytes) return;
    free(tensor->data);
    tensor->data = NULL;
}

void make_dynamic(tflite_tensor *tensor) {
    const bool has_own_memory = tensor->allocation_type == DYNAMIC || tensor->allocation_type == KNOWN_WHEN_PREPARED;
    if (!has_own_memory) tensor->data = NULL;
    tensor->allocation_type = DYNAMIC;
}

void *lasting_memory(tflite_context *context, size_t size) {
    int index;
    if (context->AddTensors(context, 1, &index) != OK) return NULL;
    tflite_tensor *tensor = &context->tensors[index];
    tensor->type = INT64_TYPE;
    tensor->allocation_type = DYNAMIC;
    if (!resize_tensor(context, index, (int64_t[]){size / 64 + 1, 8}, 2, &(problem){0}) || !tensor->data) return NULL;
    return memset(tensor->data, 0, size);
}
