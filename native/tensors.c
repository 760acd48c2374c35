#include "tensors.h"

#include <stdlib.h>

enum { HOME, SUBGRAPH, FIRST_VALUE, VARIABLE_FIELDS };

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

bool resize_tensor(tflite_context *context, int64_t index, span shape, int rows, problem *why) {
    tflite_tensor *tensor = tensor_at(context, index);
    if (!tensor) return DAMAGED(why);
    /* A dynamic tensor is resized even to the shape that it has, since it may lack memory. */
    if (tensor->allocation_type != DYNAMIC && rows < 0 && tensor->dims && has_integers(shape, tensor->dims)) return true;
    tflite_array *dims = array_new(integer_count(shape));
    for (int axis = 0; dims && axis < dims->size; axis++) dims->data[axis] = (int)integer(shape, axis);
    if (dims && dims->size && rows >= 0) dims->data[0] = rows;
    if (!dims || context->ResizeTensor(context, tensor, dims) != OK)
        return FAIL(why, "the interpreter could not resize tensor %ld", index);
    if (tensor->allocation_type == DYNAMIC && !tensor->bytes) { /* it hands out no empty tensor that has memory */
        free(tensor->data);
        tensor->data = NULL;
    }
    return true;
}

void multidelegate_make_dynamic(tflite_context *context, int64_t index) {
    tflite_tensor *tensor = &context->tensors[index];
    if (tensor->allocation_type != DYNAMIC) tensor->data = NULL;
    tensor->allocation_type = DYNAMIC;
}

/* As a dynamic tensor, the value outlasts new shapes and resets, like the host's own variables. */
static bool install(tflite_context *context, int64_t index, const tflite_tensor *first) {
    tflite_tensor *home = &context->tensors[index];
    tflite_array *dims = array_copy(first->dims);
    multidelegate_make_dynamic(context, index);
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
