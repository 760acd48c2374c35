/* The node that the host calls in place of a partition. Every run starts here.

   Its variants come from the file, or from its counterpart in Python, a `DelegateNode`, which is asked only when none of
   them suits the inputs. If there is no code to be had, the host's own kernels run. */

#include <stdlib.h>

#include "delegate.h"
#include "partition.h"
#include "tensors.h"

/* `_Binding` in delegate/tflite/run/node.py documents these fields. */
typedef struct {
    int64_t id;
    span record;
    const span *constants;
    size_t constant_count;
    native_entry entry;
    bool runs_in_python, needs_values;
} binding;

typedef struct {
    tflite_partition lists; /* Python reads these first two fields */
    int64_t current_id;
    offer *offer;
    python_object *in_python;
    partition partition;
    host_kernels kernels;
    bool is_sized_by_run; /* its output shapes are never known at prepare time */
    bool is_dynamic;      /* its output shapes were unknown at the last prepare */
    bool has_told_of_host;
} delegate_node;

static _Thread_local offer *being_replaced; /* `init` is not told which subgraph it is for */

/* The bytes are a partition's record as in a cached network, after its list of nodes. A record from Python has no
   variants, and Python keeps it alive. */
EXPORT bool multidelegate_configure(delegate_node *self, const uint8_t *start, size_t size, problem *why) {
    span record = {start, size};
    self->partition.shaped = take(&record);
    const span variants = take(&record);
    self->partition.valued = take(&record);
    self->kernels.outputs = take(&record);
    self->kernels.nodes = take(&record);
    self->is_sized_by_run = integer(take(&record), 0) > 0;
    for (size_t i = 0; i < integer_count(self->kernels.outputs); i++)
        if (!tensor_at(self->partition.context, integer(self->kernels.outputs, i))) return DAMAGED(why);
    return !variants.size || partition_add_from_file(&self->partition, variants, &self->offer->library->file, why);
}

EXPORT bool multidelegate_add_variant(delegate_node *self, const binding *given, problem *why) {
    variant *added = variant_read(given->record, given->constants, given->constant_count, why);
    if (!added) return false;
    added->id = given->id;
    added->entry = given->entry;
    added->runs_in_python = given->runs_in_python;
    added->needs_values = given->needs_values;
    partition_add(&self->partition, added);
    return true;
}

EXPORT void multidelegate_drop_variant(delegate_node *self, int64_t id) {
    variant *found = self->partition.variants;
    while (found && found->id != id) found = found->next;
    if (found) partition_drop(&self->partition, found);
}

static void on_free(tflite_context *context, void *user_data) {
    (void)context;
    delegate_node *self = user_data;
    if (!self) return;
    partition_free(&self->partition);
    python_release(self->in_python);
    free(self->lists.nodes);
    free(self->lists.inputs);
    free(self->lists.outputs);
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
    *self = (delegate_node){own, .offer = subgraph, .partition = {context, subgraph->team},
                            .kernels = {&subgraph->host, &subgraph->variables, .own_nodes = own.nodes, .exported = own.outputs}};
    subgraph->users++;
    if (!own.nodes || !own.inputs || !own.outputs) return on_free(context, self), NULL;
    qsort(own.nodes->data, own.nodes->size, sizeof(int), by_value);
    if (*subgraph->failure->text) return self;
    for (span partitions = subgraph->partitions; partitions.size;) {
        span record = take(&partitions);
        if (has_integers(take(&record), own.nodes))
            multidelegate_configure(self, record.start, record.size, subgraph->failure);
    }
    if (subgraph->in_python) make_counterpart(self, subgraph->failure);
    return self;
}

/* Creates the Python side of a node from a file, to compile a new shape. Sets `is_absent` if Python is not
   available. */
static bool turn_to_python(delegate_node *self, bool *is_absent, problem *why) {
    offer *subgraph = self->offer;
    if (!subgraph->in_python) {
        partition_describe_inputs(&self->partition, why);
        python_object *delegate = delegate_in_python(subgraph->library, true, is_absent, why);
        if (!delegate || !python_call(delegate, "_stand_in", subgraph, &subgraph->in_python, why)) return false;
    }
    return make_counterpart(self, why);
}

/* Selects the variant for the current inputs, or sets `is_for_host` if TFLite's kernels must run instead. */
static bool select_variant(delegate_node *self, bool *is_for_host, problem *why) {
    partition *own = &self->partition;
    *is_for_host = !variables_fetch(&self->offer->variables);
    if (*is_for_host) return self->is_dynamic = true; /* the variables may regain their shapes in any later run */
    if (!partition_select(own, why)) return false;
    if (!own->current || own->current->needs_values) {
        bool is_absent = false;
        if (!self->in_python && !turn_to_python(self, &is_absent, why)) {
            *is_for_host = is_absent && self->kernels.nodes.size && may_fall_back(self->offer->library);
            if (*is_for_host && !self->has_told_of_host)
                fprintf(stderr, "multidelegate: the interpreter's own kernels run in place of ours: %s\n", why->text);
            self->has_told_of_host = true;
            return *is_for_host;
        }
        if (!python_call(self->in_python, "select", NULL, NULL, why) || !partition_select(own, why)) return false;
        if (!own->current) return FAIL(why, "the code that was compiled does not suit its own inputs");
    }
    self->current_id = own->current->id;
    if (!(*is_for_host = own->current->is_handed_back)) host_kernels_release(&self->kernels);
    return true;
}

/* If TFLite's fallback kernel fails too, Python adds the reason for the fallback to the error. */
static bool explain_host_failure(delegate_node *self, problem *why) {
    if (self->in_python) python_call(self->in_python, "on_host_failure", why, NULL, why);
    return false;
}

static bool are_values_known(const partition *self) {
    for (size_t i = 0; i < integer_count(self->valued); i++) {
        const tflite_tensor *tensor = tensor_at(self->context, integer(self->valued, i));
        if (!tensor || tensor->allocation_type != KNOWN_WHEN_PREPARED) return false;
    }
    return true;
}

/* A loop that TFLite runs prepares its body again in each run, usually with unchanged shapes. */
static int on_prepare(tflite_context *context, tflite_node *node) {
    delegate_node *self = node->user_data;
    problem why;
    if (!self) return report(context, &(problem){"out of memory"});
    self->kernels.prepared = 0;
    if ((self->is_dynamic = self->is_sized_by_run || !are_values_known(&self->partition))) {
        for (size_t i = 0; i < integer_count(self->kernels.outputs); i++)
            make_dynamic(&context->tensors[integer(self->kernels.outputs, i)]);
        return OK;
    }
    bool is_for_host;
    const bool ok = select_variant(self, &is_for_host, &why) &&
                    (is_for_host ? host_kernels_prepare(&self->kernels, &why) || explain_host_failure(self, &why)
                                 : partition_resize_outputs(&self->partition, &why));
    return ok ? OK : report(context, &why);
}

/* Python may drop the variant and return success, which means: select new code and run again. */
static bool run(delegate_node *self, problem *why) {
    partition *own = &self->partition;
    if ((self->is_dynamic && !partition_resize_outputs(own, why)) || !partition_find_tensors(own, why)) return false;
    const bool assigns = own->current->slot_count > own->current->input_count + own->current->resized_count;
    if (assigns) variables_changed(&self->offer->variables);
    if (own->current->runs_in_python) return python_call(self->in_python, "run", own->current->addresses, NULL, why);
    const int32_t status = partition_execute(own);
    if (!status) return true;
    if (own->current->executable) return multidelegate_explain(own->current->executable, status, why), false;
    return python_call(self->in_python, "on_failure", (void *)(uintptr_t)(uint32_t)status, NULL, why);
}

/* Whether the variant chosen at prepare time is certain to be still valid. */
static bool is_settled(const delegate_node *self) {
    const variant *current = self->partition.current;
    const bool suits = current && !self->is_dynamic && !current->needs_values && !current->is_handed_back;
    return suits && variables_fetch(&self->offer->variables);
}

static bool invoke(delegate_node *self, problem *why) {
    for (bool is_for_host = false; is_settled(self) || select_variant(self, &is_for_host, why);) {
        if (is_for_host) {
            if (!self->kernels.prepared) host_kernels_defer(&self->kernels);
            return host_kernels_invoke(&self->kernels, why) || explain_host_failure(self, why);
        }
        if (!run(self, why)) return false;
        if (self->partition.current) return !self->is_dynamic || partition_deliver_rows(&self->partition, why);
    }
    return false;
}

static int on_invoke(tflite_context *context, tflite_node *node) {
    problem why;
    return invoke(node->user_data, &why) ? OK : report(context, &why);
}

bool multidelegate_replace(offer *subgraph, const tflite_array *nodes, python_object *delegation, problem *why) {
    const tflite_registration registration = {on_init, on_free, on_prepare, on_invoke, .custom_name = "multidelegate",
                                              .version = 1};
    tflite_context *context = subgraph->host.context;
    if (delegation && !subgraph->in_python) subgraph->in_python = python_retain(delegation);
    *why->text = '\0';
    subgraph->failure = why;
    being_replaced = subgraph;
    const int status = context->ReplaceNodeSubsetsWithDelegateKernels(context, registration, nodes, subgraph->base);
    return !*why->text && (status == OK || FAIL(why, "the interpreter could not replace the nodes"));
}
