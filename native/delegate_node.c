/* The node that the host calls in place of a partition. */

#include <stdlib.h>

#include "delegate.h"
#include "python.h"

/* `_Handover` of delegate/tflite/plugin.py. */
typedef struct {
    offer *offer;
    tflite_partition partition;
    tflite_registration registration; /* Python fills it in */
} handover;

typedef struct {
    handover handover;
    span inputs, variants; /* from the file */
    variant loaded;        /* for the present shapes, unless Python has them */
    void *in_python;       /* the `user_data` of its node there, once some shapes were not in the file */
} delegate_node;

static _Thread_local offer *being_replaced; /* `init` is not told which subgraph it is for */

static bool has_integers(span field, const tflite_array *array) {
    bool same = array && integer_count(field) == (size_t)array->size;
    for (int i = 0; same && i < array->size; i++) same = integer(field, i) == array->data[i];
    return same;
}

static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void on_free(tflite_context *context, void *user_data) {
    delegate_node *self = user_data;
    if (!self) return;
    if (self->in_python) self->handover.registration.free(context, self->in_python);
    variant_unload(&self->loaded);
    free(self->handover.partition.nodes);
    free(self->handover.partition.inputs);
    free(self->handover.partition.outputs);
    offer_release(self->handover.offer);
    free(self);
}

static void *on_init(tflite_context *context, const char *buffer, size_t length) {
    (void)length;
    const tflite_partition *given = (const tflite_partition *)buffer;
    delegate_node *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    tflite_partition own = {NULL, array_copy(given->nodes), array_copy(given->inputs), array_copy(given->outputs)};
    self->handover = (handover){.offer = being_replaced, .partition = own};
    being_replaced->users++;
    if (!own.nodes || !own.inputs || !own.outputs) return on_free(context, self), NULL;
    qsort(own.nodes->data, own.nodes->size, sizeof(int), by_value);
    for (span partitions = being_replaced->partitions; partitions.size;) {
        span partition = take(&partitions);
        if (!has_integers(take(&partition), own.nodes)) continue;
        self->inputs = take(&partition);
        self->variants = take(&partition);
    }
    return self;
}

static tflite_tensor *tensor_at(tflite_context *context, int64_t index) {
    return (uint64_t)index < context->tensors_size ? &context->tensors[index] : NULL;
}

static bool has_shapes(tflite_context *context, span tensors, span shapes) {
    for (size_t i = 0; i < integer_count(tensors); i++) {
        const tflite_tensor *tensor = tensor_at(context, integer(tensors, i));
        if (!tensor || !has_integers(take(&shapes), tensor->dims)) return false;
    }
    return true;
}

static bool resize_outputs(tflite_context *context, span outputs, span shapes, problem *why) {
    for (size_t i = 0; i < integer_count(outputs); i++) {
        span shape = take(&shapes);
        tflite_tensor *tensor = tensor_at(context, integer(outputs, i));
        if (!tensor) return DAMAGED(why);
        if (tensor->allocation_type != DYNAMIC && has_integers(shape, tensor->dims)) continue;
        tflite_array *dims = array_new(integer_count(shape));
        for (int axis = 0; dims && axis < dims->size; axis++) dims->data[axis] = (int)integer(shape, axis);
        if (!dims || context->ResizeTensor(context, tensor, dims) != OK) return FAIL(why, "out of memory");
    }
    return true;
}

static void describe_shapes(const delegate_node *self, tflite_context *context, problem *why) {
    enum { ROOM = 400 };
    int length = sprintf(why->text, "it has no code for inputs of the shape");
    for (size_t i = 0; i < integer_count(self->inputs) && length < ROOM; i++) {
        const tflite_tensor *tensor = tensor_at(context, integer(self->inputs, i));
        length += sprintf(why->text + length, " [");
        for (int axis = 0; tensor && tensor->dims && axis < tensor->dims->size && length < ROOM; axis++)
            length += sprintf(why->text + length, axis ? ",%d" : "%d", tensor->dims->data[axis]);
        length += sprintf(why->text + length, "]");
    }
    sprintf(why->text + length, "; see --shape of `delegate compile`");
}

static bool hand_over(delegate_node *self, tflite_context *context, problem *why) {
    describe_shapes(self, context, why);
    tflite_delegate *other = delegate_in_python(self->handover.offer->delegate, true, why);
    return other && python_call("take_over", other, &self->handover, &self->in_python, why) == PYTHON_RETURNED;
}

static int on_prepare(tflite_context *context, tflite_node *node) {
    delegate_node *self = node->user_data;
    problem why;
    if (!self) return report(context, &(problem){"out of memory"});
    const offer *subgraph = self->handover.offer;
    for (span variants = self->variants; variants.size;) {
        variant_fields fields = variant_read(take(&variants));
        if (!has_shapes(context, self->inputs, fields.input_shapes)) continue;
        bool ok = self->loaded.fields.input_shapes.start == fields.input_shapes.start; /* a loop prepares again and again */
        if (!ok) {
            variant_unload(&self->loaded);
            ok = variant_load(&self->loaded, &subgraph->delegate->file, fields, subgraph->team, &why);
        }
        if (ok && resize_outputs(context, fields.outputs, fields.output_shapes, &why)) return OK;
        variant_unload(&self->loaded);
        return report(context, &why);
    }
    variant_unload(&self->loaded);
    if (!self->in_python && !hand_over(self, context, &why)) return report(context, &why);
    return self->handover.registration.prepare(context, &(tflite_node){.user_data = self->in_python});
}

static void *find(void *context, int64_t index, int64_t size) {
    tflite_tensor *tensor = tensor_at(context, index);
    if (!tensor || tensor->bytes != (size_t)size) return NULL;
    return size ? tensor->data : tensor; /* an empty tensor need not have memory */
}

static int on_invoke(tflite_context *context, tflite_node *node) {
    delegate_node *self = node->user_data;
    problem why;
    if (self->loaded.file) return variant_run(&self->loaded, find, context, &why) ? OK : report(context, &why);
    if (!self->in_python) return report(context, &(problem){"the model was not prepared"});
    return self->handover.registration.invoke(context, &(tflite_node){.user_data = self->in_python});
}

int replace_nodes(offer *subgraph, const tflite_array *nodes) {
    const tflite_registration registration = {on_init, on_free, on_prepare, on_invoke, .custom_name = "multidelegate",
                                              .version = 1};
    tflite_context *context = subgraph->context;
    being_replaced = subgraph;
    return context->ReplaceNodeSubsetsWithDelegateKernels(context, registration, nodes, &subgraph->delegate->base);
}
