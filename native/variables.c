#include "variables.h"

#include <stdlib.h>

#include "tensors.h"

enum { HANDLE, SUBGRAPH, FIRST_VALUE, VARIABLE_FIELDS };
enum { ALIGNMENT = 64 };

typedef int (*kernel_function)(tflite_context *, tflite_node *);

typedef struct {
    int32_t id;          /* TFLite's resource id, which a handle holds */
    tflite_tensor value; /* a copy of its initial value's tensor, with our own memory */
    bool is_stale;       /* the host's kernels may have changed the host's copy */
} variable;

/* Stored in a tensor of the subgraph that sets the initial values. Each CALL_ONCE that calls that subgraph points to
   it. */
struct variable_store {
    tflite_context *caller;
    tflite_node first_call; /* a CALL_ONCE of `caller` */
    kernel_function call_once, read, assign;
    bool is_host_behind;
    size_t count;
    variable variables[];
};

struct reused_handle {
    int index;
    variable *variable;
    tflite_tensor handle; /* the tensor before we reused it */
    tflite_array *dims;   /* of the value */
};

static void ignore_error(tflite_context *context, const char *format, ...) { (void)context, (void)format; }

static int require_same_shape(tflite_context *context, tflite_tensor *tensor, tflite_array *dims) {
    (void)context;
    const tflite_array *own = tensor->dims;
    const bool is_same = dims->size == own->size && !memcmp(dims->data, own->data, dims->size * sizeof(int));
    free(dims);
    return is_same ? OK : ERROR;
}

/* Runs a kernel on two tensors that belong to no subgraph: the variable's handle, and our copy of its value. The first
   `inputs` of them are the kernel's inputs, and the next, if there is one, is its output. */
static bool run_on(variable *which, tflite_context *context, kernel_function invoke, int inputs, void *user_data) {
    struct {
        int size, data[2];
    } scalar = {0}, taken = {inputs, {0, 1}}, given = {inputs < 2, {inputs}};
    const tflite_tensor handle = {RESOURCE_TYPE, &which->id, (tflite_array *)&scalar, .allocation_type = LASTING_IN_ARENA,
                                  .bytes = sizeof which->id};
    tflite_context borrowed = *context;
    borrowed.tensors = (tflite_tensor[]){handle, which->value};
    borrowed.tensors_size = 2;
    borrowed.ResizeTensor = require_same_shape;
    borrowed.ReportError = ignore_error;
    return invoke(&borrowed, &(tflite_node){(tflite_array *)&taken, (tflite_array *)&given, .user_data = user_data}) == OK;
}

/* Runs TFLite's CALL_ONCE, which has an effect only the first time. */
static bool set_first_values(variable_store *self) { return self->call_once(self->caller, &self->first_call) == OK; }

static bool send(variable_store *self) {
    bool ok = set_first_values(self);
    for (variable *each = self->variables; ok && each < self->variables + self->count; each++) {
        if (self->is_host_behind && !each->is_stale) ok = run_on(each, self->caller, self->assign, 2, NULL);
        each->is_stale |= ok;
    }
    self->is_host_behind &= !ok;
    return ok;
}

/* Replaces the kernel of the CALL_ONCE that starts a subgraph whose variables stay with TFLite, to send it our
   values. */
static int on_call_once(tflite_context *context, tflite_node *node) {
    (void)context;
    return send((variable_store *)node->custom_initial_data) ? OK : ERROR;
}

bool variables_send(const kept_variables *self) { return !self->store || send(self->store); }

bool variables_fetch(const kept_variables *self) {
    variable_store *store = self->store;
    for (size_t i = 0; i < self->count; i++) {
        variable *each = self->handles[i].variable;
        if (!each->is_stale) continue;
        if (!set_first_values(store) || (store->read && !run_on(each, store->caller, store->read, 1, NULL))) return false;
        each->is_stale = false;
    }
    return true;
}

void variables_changed(const kept_variables *self) {
    if (self->store) self->store->is_host_behind = true;
}

/* The host neither plans nor frees the memory of a tensor that is CUSTOM. */
static void show(tflite_tensor *tensor, int type, tflite_array *dims, void *data, size_t bytes) {
    tensor->type = type, tensor->dims = dims, tensor->data = data, tensor->bytes = bytes;
    tensor->allocation_type = CUSTOM;
}

void variables_show_handles(const kept_variables *self) {
    for (const reused_handle *each = self->handles; each < self->handles + self->count; each++)
        show(&self->context->tensors[each->index], each->handle.type, each->handle.dims, &each->variable->id, sizeof(int32_t));
}

void variables_show_values(const kept_variables *self) {
    for (const reused_handle *each = self->handles; each < self->handles + self->count; each++) {
        const tflite_tensor *value = &each->variable->value;
        show(&self->context->tensors[each->index], value->type, each->dims, value->data, value->bytes);
    }
}

void variables_uninstall(kept_variables *self) {
    for (size_t i = 0; i < self->count; i++) {
        self->context->tensors[self->handles[i].index] = self->handles[i].handle;
        free(self->handles[i].dims);
    }
    free(self->handles);
    free(self->shapeless_reads);
    *self = (kept_variables){0};
}

/* Calls `visit` for each node of an acquired subgraph, including those that a delegate has replaced. TFLite does not
   give their count, so it goes on until a lookup fails. */
typedef void (*visitor)(void *state, tflite_context *, tflite_node *, tflite_registration *);

static void visit_nodes(tflite_context *context, visitor visit, void *state) {
    const tflite_context before = *context;
    tflite_node *node;
    tflite_registration *kernel;
    context->ReportError = ignore_error;
    for (int index = 0; context->GetNodeAndRegistration(context, index, &node, &kernel) == OK; index++)
        visit(state, context, node, kernel);
    context->ReportError = before.ReportError;
}

static void visit_all_nodes(tflite_context *own, visitor visit, void *state) {
    const tflite_context before = *own;
    tflite_context *each;
    own->ReportError = ignore_error;
    for (int number = 0; own->AcquireSubgraphContext(own, number, &each) == OK; number++) {
        visit_nodes(each, visit, state);
        own->ReleaseSubgraphContext(own, number);
    }
    own->ReportError = before.ReportError;
}

static bool is_call_of(int start, const tflite_node *node, const tflite_registration *kernel) {
    return kernel->builtin_code == CALL_ONCE_OP && node->builtin_data && *(const int *)node->builtin_data == start;
}

/* The state of the passes that build a store. Until `store` is set, they only count. */
typedef struct {
    int start; /* the number of the subgraph that sets the initial values */
    int32_t *ids; /* the resource id for each handle tensor of that subgraph */
    size_t count, bytes;
    variable_store *store;
    uint8_t *next_value;
} survey;

static size_t aligned(size_t size) { return size + -size % ALIGNMENT; }

static int32_t id_of_handle(tflite_context *context, tflite_node *node, const tflite_registration *kernel) {
    variable found = {-1};
    return run_on(&found, context, kernel->invoke, 0, node->user_data) ? found.id : -1;
}

static void add_variable(void *state, tflite_context *start, tflite_node *node, tflite_registration *kernel) {
    survey *self = state;
    if (kernel->builtin_code == VAR_HANDLE_OP && node->outputs->size && tensor_at(start, node->outputs->data[0]))
        self->ids[node->outputs->data[0]] = id_of_handle(start, node, kernel);
    if (kernel->builtin_code != ASSIGN_VARIABLE_OP || node->inputs->size != 2) return;
    const tflite_tensor *first = tensor_at(start, node->inputs->data[1]);
    if (!tensor_at(start, node->inputs->data[0]) || !first || !first->dims) return;
    const size_t dims_size = (1 + first->dims->size) * sizeof(int);
    if (!self->store) {
        self->count++, self->bytes += aligned(first->bytes + dims_size);
        return;
    }
    variable *added = self->store->variables, *end = added + self->store->count;
    const int32_t id = self->ids[node->inputs->data[0]];
    while (added < end && added->id != id) added++; /* if it is assigned twice, the later value counts */
    self->store->count += added == end;
    *added = (variable){id, *first, .is_stale = first->allocation_type != READ_ONLY}; /* TFLite computes any other */
    added->value.allocation_type = DYNAMIC; /* so that READ_VARIABLE sets its shape */
    added->value.data = self->next_value;
    if (first->bytes && !added->is_stale) memcpy(self->next_value, first->data, first->bytes);
    self->next_value += aligned(first->bytes + dims_size);
    added->value.dims = memcpy(self->next_value - dims_size, first->dims, dims_size);
    self->store->assign = kernel->invoke;
}

static void connect_node(void *state, tflite_context *context, tflite_node *node, tflite_registration *kernel) {
    survey *self = state;
    variable_store *store = self->store;
    if (kernel->builtin_code == READ_VARIABLE_OP) store->read = kernel->invoke;
    if (!is_call_of(self->start, node, kernel)) return;
    if (!store->caller) store->caller = context, store->first_call = *node, store->call_once = kernel->invoke;
    kernel->invoke = on_call_once;
    node->custom_initial_data = store; /* builtin ops do not use this field */
}

static variable_store *new_store(tflite_context *context, int number) {
    tflite_context *start;
    if (context->AcquireSubgraphContext(context, number, &start) != OK) return NULL;
    survey state = {number, calloc(start->tensors_size + 1, sizeof(int32_t))};
    if (state.ids) {
        visit_nodes(start, add_variable, &state);
        const size_t head = sizeof(variable_store) + state.count * sizeof(variable);
        state.store = lasting_memory(start, head + state.bytes + 2 * ALIGNMENT); /* kernels may read past a tensor's end */
        state.next_value = (uint8_t *)aligned((uintptr_t)state.store + head);
    }
    if (state.store) visit_nodes(start, add_variable, &state);
    free(state.ids);
    context->ReleaseSubgraphContext(context, number);
    if (state.store) visit_all_nodes(context, connect_node, &state);
    return state.store;
}

static variable_store *find_store(tflite_context *context, const tflite_array *plan, int start) {
    tflite_node *node;
    tflite_registration *kernel;
    for (int i = 0; i < plan->size && context->GetNodeAndRegistration(context, plan->data[i], &node, &kernel) == OK; i++)
        if (is_call_of(start, node, kernel))
            return node->custom_initial_data ? (variable_store *)node->custom_initial_data : new_store(context, start);
    return NULL;
}

static variable *find_variable(const kept_variables *self, const tflite_array *plan, int64_t handle) {
    tflite_context *context = self->context;
    tflite_node *node;
    tflite_registration *kernel;
    for (int i = 0; i < plan->size && context->GetNodeAndRegistration(context, plan->data[i], &node, &kernel) == OK; i++) {
        if (kernel->builtin_code != VAR_HANDLE_OP || !node->outputs->size || node->outputs->data[0] != handle) continue;
        const int32_t id = id_of_handle(context, node, kernel);
        for (variable *each = self->store->variables; each < self->store->variables + self->store->count; each++)
            if (each->id == id) return each;
    }
    return NULL;
}

static tflite_array *find_shapeless_reads(tflite_context *context, const tflite_array *plan) {
    tflite_array *found = array_new(plan->size);
    tflite_node *node;
    tflite_registration *kernel;
    if (!found) return NULL;
    found->size = 0;
    for (int i = 0; i < plan->size && context->GetNodeAndRegistration(context, plan->data[i], &node, &kernel) == OK; i++) {
        if (kernel->builtin_code != READ_VARIABLE_OP || !node->outputs->size) continue;
        const tflite_tensor *result = tensor_at(context, node->outputs->data[0]);
        if (result && result->dims && !result->dims->size) found->data[found->size++] = node->outputs->data[0];
    }
    return found;
}

static void remove_handles(const kept_variables *self, tflite_array *tensors) {
    int kept = 0;
    for (int i = 0; i < tensors->size; i++) {
        const tflite_tensor *tensor = tensor_at(self->context, tensors->data[i]);
        bool is_handle = tensor && tensor->type == RESOURCE_TYPE;
        for (size_t j = 0; j < self->count; j++) is_handle |= self->handles[j].index == tensors->data[i];
        if (!is_handle) tensors->data[kept++] = tensors->data[i];
    }
    tensors->size = kept;
}

/* Our nodes are the new ones in the plan. Remove the handles that they pass to each other, which TFLite would treat as
   results of unknown size. Then only their order decides what each reads, so a later delegate must not change it. */
static bool adjust_our_nodes(const kept_variables *self, const tflite_array *before) {
    tflite_context *context = self->context;
    tflite_array *plan;
    tflite_node *node;
    tflite_registration *kernel;
    int last = -1;
    for (int i = 0; i < before->size; i++) last = before->data[i] > last ? before->data[i] : last;
    if (context->GetExecutionPlan(context, &plan) != OK) return false;
    for (int i = 0; i < plan->size; i++) {
        if (plan->data[i] <= last) continue;
        if (context->GetNodeAndRegistration(context, plan->data[i], &node, &kernel) != OK) return false;
        remove_handles(self, node->inputs);
        remove_handles(self, node->outputs);
        node->might_have_side_effect = true;
    }
    return true;
}

bool variables_install(kept_variables *self, tflite_context *context, const tflite_array *plan, span fields, problem *why) {
    const size_t count = integer_count(fields) / VARIABLE_FIELDS;
    if (!count) return true;
    *self = (kept_variables){context, find_store(context, plan, (int)integer(fields, SUBGRAPH)),
                             calloc(count, sizeof(reused_handle))};
    self->shapeless_reads = find_shapeless_reads(context, plan);
    if (!self->store || !self->handles || !self->shapeless_reads)
        return FAIL(why, "there is no memory for the variables, or no CALL_ONCE");
    for (; self->count < count; self->count++) {
        const int64_t index = integer(fields, self->count * VARIABLE_FIELDS + HANDLE);
        variable *found = find_variable(self, plan, index);
        if (!found || !tensor_at(context, index)) return DAMAGED(why);
        self->handles[self->count] =
            (reused_handle){(int)index, found, context->tensors[index], array_copy(found->value.dims)};
        if (!self->handles[self->count].dims) return FAIL(why, "out of memory");
    }
    variables_show_values(self);
    variables_fetch(self);   /* a program may read the handles' tensors, */
    variables_changed(self); /* or write to them */
    return adjust_our_nodes(self, plan) || DAMAGED(why);
}
