/* The node that the host calls in place of a partition. Every run starts here.

   It holds the variant for the present shapes. For other shapes it takes one from the file, or else has its counterpart
   in Python, a `DelegateNode`, find or compile one and bind it. */

#include <stdlib.h>

#include "delegate.h"
#include "tensors.h"

/* `_Binding` of delegate/tflite/run/node.py says what these mean. */
typedef struct {
    span record;
    const span *constants;
    size_t constant_count;
    int32_t (*entry)(void *context, void **tensors);
    void *context;
    bool runs_in_python, is_dynamic, needs_values;
} binding;

typedef struct {
    tflite_partition partition; /* first, for Python to read */
    offer *offer;
    span input_tensors, variants; /* from the file */
    python_object *in_python;
    variant variant; /* it has no slots until there is one */
    binding bound;   /* all zeros if the variant is from the file */
} delegate_node;

static _Thread_local offer *being_replaced; /* `init` is not told which subgraph it is for */

/* NULL only takes the present variant away. */
EXPORT bool multidelegate_bind(delegate_node *self, const binding *given, problem *why) {
    variant_free(&self->variant);
    self->bound = given ? *given : (binding){0};
    if (!given) return true;
    if (!variant_read(&self->variant, given->record, given->constants, given->constant_count, why))
        return multidelegate_bind(self, NULL, why), false;
    self->variant.entry = given->entry;
    self->variant.context = given->context;
    for (size_t i = 0; given->runs_in_python && i < self->variant.input_count; i++) self->variant.slots[i].partner = NONE;
    return true;
}

static void on_free(tflite_context *context, void *user_data) {
    (void)context;
    delegate_node *self = user_data;
    if (!self) return;
    variant_free(&self->variant);
    python_release(self->in_python);
    free(self->partition.nodes);
    free(self->partition.inputs);
    free(self->partition.outputs);
    offer_release(self->offer);
    free(self);
}

static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static bool make_counterpart(delegate_node *self, problem *why) {
    return python_call(self->offer->in_python, "make_node", self, &self->in_python, why);
}

static void *on_init(tflite_context *context, const char *buffer, size_t length) {
    (void)length;
    const tflite_partition *given = (const tflite_partition *)buffer;
    offer *subgraph = being_replaced;
    delegate_node *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    tflite_partition own = {NULL, array_copy(given->nodes), array_copy(given->inputs), array_copy(given->outputs)};
    *self = (delegate_node){own, subgraph};
    subgraph->users++;
    if (!own.nodes || !own.inputs || !own.outputs) return on_free(context, self), NULL;
    qsort(own.nodes->data, own.nodes->size, sizeof(int), by_value);
    for (span partitions = subgraph->partitions; partitions.size;) {
        span partition = take(&partitions);
        if (!has_integers(take(&partition), own.nodes)) continue;
        self->input_tensors = take(&partition);
        self->variants = take(&partition);
    }
    if (subgraph->in_python && !*subgraph->failure->text) make_counterpart(self, subgraph->failure);
    return self;
}

static bool suits_shapes(const variant *self, tflite_context *context) {
    span shapes = self->input_shapes;
    for (size_t i = 0; i < integer_count(self->input_tensors); i++) {
        const tflite_tensor *tensor = tensor_at(context, integer(self->input_tensors, i));
        if (!tensor || !has_integers(take(&shapes), tensor->dims)) return false;
    }
    return self->slots;
}

static void describe_shapes(const delegate_node *self, tflite_context *context, problem *why) {
    enum { ROOM = 400 };
    int length = sprintf(why->text, "it has no code for inputs of the shape");
    for (size_t i = 0; i < integer_count(self->input_tensors) && length < ROOM; i++) {
        const tflite_tensor *tensor = tensor_at(context, integer(self->input_tensors, i));
        length += sprintf(why->text + length, " [");
        for (int axis = 0; tensor && tensor->dims && axis < tensor->dims->size && length < ROOM; axis++)
            length += sprintf(why->text + length, axis ? ",%d" : "%d", tensor->dims->data[axis]);
        length += sprintf(why->text + length, "]");
    }
    sprintf(why->text + length, "; see --shape of `delegate compile`");
}

/* For a node from a file that has met a new shape. */
static bool turn_to_python(delegate_node *self, tflite_context *context, problem *why) {
    offer *subgraph = self->offer;
    if (!subgraph->in_python) {
        describe_shapes(self, context, why);
        python_object *delegate = delegate_in_python(subgraph->library, true, why);
        if (!delegate || !python_call(delegate, "_stand_in", subgraph, &subgraph->in_python, why)) return false;
    }
    return make_counterpart(self, why);
}

/* Gets the variant for the present inputs. If it has to ask Python, it calls this method of the counterpart. */
static bool select_variant(delegate_node *self, tflite_context *context, const char *method, problem *why) {
    if (!self->bound.needs_values && suits_shapes(&self->variant, context)) return true;
    const library_delegate *library = self->offer->library;
    for (span variants = self->variants; variants.size;) {
        multidelegate_bind(self, NULL, why);
        bool ok = variant_read_from_file(&self->variant, take(&variants), self->input_tensors, &library->file, why);
        const bool suits = ok && suits_shapes(&self->variant, context);
        if (suits && (ok = variant_load(&self->variant, self->offer->team, why))) return true;
        multidelegate_bind(self, NULL, why);
        if (!ok) return false;
    }
    return (self->in_python || turn_to_python(self, context, why)) && python_call(self->in_python, method, 0, NULL, why);
}

/* Nobody else will size our outputs. Those of which only some rows count get their size after the run. */
static bool resize_results(const variant *self, tflite_context *context, problem *why) {
    for (size_t i = self->input_count; i < self->input_count + self->resized_count; i++) {
        const slot *result = &self->slots[i];
        if (result->length == NONE && !resize_tensor(context, result->tensor, result->shape, NONE, why)) return false;
    }
    return true;
}

static bool deliver_rows(const variant *self, tflite_context *context, problem *why) {
    for (size_t i = self->input_count; i < self->input_count + self->resized_count; i++) {
        const slot *result = &self->slots[i];
        if (result->length == NONE) continue;
        const uint32_t rows = *(const uint32_t *)self->addresses[result->length], room = integer(result->shape, 0);
        if (!resize_tensor(context, result->tensor, result->shape, rows < room ? rows : room, why)) return false;
        const tflite_tensor *tensor = tensor_at(context, result->tensor);
        if (tensor->bytes && !tensor->data) return FAIL(why, "out of memory");
        if (tensor->bytes) memcpy(tensor->data, self->addresses[i], tensor->bytes);
    }
    return true;
}

/* A loop of the host's prepares its body again in each run, mostly with the shapes that it had. */
static int on_prepare(tflite_context *context, tflite_node *node) {
    delegate_node *self = node->user_data;
    problem why;
    if (!self) return report(context, &(problem){"out of memory"});
    const bool ok = select_variant(self, context, "prepare", &why) &&
                    (self->bound.is_dynamic || resize_results(&self->variant, context, &why));
    return ok ? OK : report(context, &why);
}

static void *find(void *context, int64_t index, int64_t size) {
    tflite_tensor *tensor = tensor_at(context, index);
    if (!tensor || tensor->bytes != (size_t)size) return NULL;
    return size ? tensor->data : tensor; /* an empty tensor need not have memory */
}

/* Python may take the variant away and succeed. That asks for another run, with other code. */
static bool run(delegate_node *self, problem *why) {
    if (self->bound.runs_in_python) return python_call(self->in_python, "run", self->variant.addresses, NULL, why);
    const int32_t status = variant_execute(&self->variant);
    if (!status) return true;
    if (self->variant.executable) return multidelegate_explain(self->variant.executable, status, why), false;
    return python_call(self->in_python, "on_failure", (void *)(uintptr_t)(uint32_t)status, NULL, why);
}

static int on_invoke(tflite_context *context, tflite_node *node) {
    delegate_node *self = node->user_data;
    problem why;
    bool ok;
    do {
        ok = select_variant(self, context, "select", &why) &&
             (!self->bound.is_dynamic || resize_results(&self->variant, context, &why)) &&
             variant_find_tensors(&self->variant, find, context, &why) && run(self, &why);
    } while (ok && !self->variant.slots);
    return ok && (!self->bound.is_dynamic || deliver_rows(&self->variant, context, &why)) ? OK : report(context, &why);
}

bool multidelegate_replace(offer *subgraph, const tflite_array *nodes, python_object *delegation, problem *why) {
    const tflite_registration registration = {on_init, on_free, on_prepare, on_invoke, .custom_name = "multidelegate",
                                              .version = 1};
    tflite_context *context = subgraph->context;
    if (delegation && !subgraph->in_python) subgraph->in_python = python_retain(delegation);
    *why->text = '\0';
    subgraph->failure = why;
    being_replaced = subgraph;
    const int status = context->ReplaceNodeSubsetsWithDelegateKernels(context, registration, nodes, subgraph->base);
    return !*why->text && (status == OK || FAIL(why, "the interpreter could not replace the nodes"));
}
