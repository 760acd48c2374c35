#include "branches.h"

#include "tensors.h"

typedef struct {
    int (*invoke)(tflite_context *, tflite_node *);
    struct {
        tflite_context *context;
        size_t count; /* the number of tensors that the model gives the branch */
        bool *was_custom;
    } branches[2];
} mended_if;

/* TFLite marks a tensor CUSTOM to lend it memory: a branch's inputs when it prepares the node, and its results when it
   runs it. */
static int on_invoke(tflite_context *context, tflite_node *node) {
    const mended_if *self = node->custom_initial_data;
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < self->branches[side].count; i++)
            self->branches[side].was_custom[i] = self->branches[side].context->tensors[i].allocation_type == CUSTOM;
    const int status = self->invoke(context, node);
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < self->branches[side].count; i++) {
            tflite_tensor *tensor = &self->branches[side].context->tensors[i];
            if (tensor->allocation_type == CUSTOM && !self->branches[side].was_custom[i]) tensor->allocation_type = IN_ARENA;
        }
    }
    return status;
}

static bool mend(tflite_context *context, tflite_node *node, tflite_registration *kernel) {
    const int *numbers = node->builtin_data;
    mended_if found = {kernel->invoke};
    for (int side = 0; side < 2; side++) {
        if (context->AcquireSubgraphContext(context, numbers[side], &found.branches[side].context) != OK)
            return true; /* the host will refuse the node */
        context->ReleaseSubgraphContext(context, numbers[side]);
        found.branches[side].count = found.branches[side].context->tensors_size;
    }
    const size_t size = sizeof found + found.branches[0].count + found.branches[1].count;
    mended_if *self = lasting_memory(found.branches[0].context, size);
    if (!self) return false;
    found.branches[0].was_custom = (bool *)(self + 1);
    found.branches[1].was_custom = found.branches[0].was_custom + found.branches[0].count;
    *self = found;
    kernel->invoke = on_invoke;
    node->custom_initial_data = self; /* builtin ops do not use this field */
    return true;
}

bool mend_branches(tflite_context *context, const tflite_array *plan) {
    for (int i = 0; i < plan->size; i++) {
        tflite_node *node;
        tflite_registration *kernel;
        if (context->GetNodeAndRegistration(context, plan->data[i], &node, &kernel) != OK) return false;
        const bool is_if = kernel->builtin_code == IF_OP && kernel->invoke && node->builtin_data;
        if (is_if && !node->custom_initial_data && !mend(context, node, kernel)) return false;
    }
    return true;
}
