/* Gives memory to the resource variables that we keep, as delegate/tflite/state.py does. */

#include "delegate.h"

enum { HOME, SUBGRAPH, FIRST_VALUE, FIELDS };

static bool install(tflite_context *context, tflite_tensor *home, const tflite_tensor *first) {
    tflite_array *dims = array_copy(first->dims);
    if (home->allocation_type != DYNAMIC) home->data = NULL;
    home->allocation_type = DYNAMIC;
    home->type = first->type;
    if (!dims || context->ResizeTensor(context, home, dims) != OK || home->bytes != first->bytes) return false;
    if (first->bytes) memcpy(home->data, first->data, first->bytes);
    return true;
}

bool install_state(tflite_context *context, span state, problem *why) {
    for (size_t i = 0; i + FIELDS <= integer_count(state); i += FIELDS) {
        uint64_t home = integer(state, i + HOME), first = integer(state, i + FIRST_VALUE);
        int number = (int)integer(state, i + SUBGRAPH);
        tflite_context *source;
        if (context->AcquireSubgraphContext(context, number, &source) != OK) return DAMAGED(why);
        context->ReleaseSubgraphContext(context, number);
        if (home >= context->tensors_size || first >= source->tensors_size) return DAMAGED(why);
        if (source->tensors[first].allocation_type != READ_ONLY) return DAMAGED(why);
        if (!install(context, &context->tensors[home], &source->tensors[first])) return FAIL(why, "out of memory");
    }
    return true;
}
