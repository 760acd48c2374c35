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

/* As a dynamic tensor, the value outlasts new shapes and resets, like the host's own variables. */
static bool install(tflite_context *context, int64_t index, const tflite_tensor *first) {
    tflite_tensor *home = &context->tensors[index];
    tflite_array *dims = array_copy(first->dims);
    make_dynamic(home);
    home->type = first->type;
    if (!dims || context->ResizeTensor(context, home, dims) != OK || home->bytes != first->bytes) return false;
    if (first->bytes) memcpy(home->data, first->data, first->bytes);
    return true;
}

bool multidelegate_install_variables(tflite_context *context, const int64_t *fields, size_t count, problem *why) {
    for (; count >= VARIABLE_FIELDS; fields += VARIABLE_FIELDS, count -= VARIABLE_FIELDS) {
        tflite_context *source;
        if (context->AcquireSubgraphContext(context, (int)fields[SUBGRAPH], &source) != OK) return DAMAGED(why);
        context->ReleaseSubgraphContext(context, (int)fields[SUBGRAPH]);
        const tflite_tensor *first = tensor_at(source, fields[FIRST_VALUE]);
        if (!tensor_at(context, fields[HOME]) || !first || first->allocation_type != READ_ONLY) return DAMAGED(why);
        if (!install(context, fields[HOME], first)) return FAIL(why, "out of memory");
    }
    return true;
}
