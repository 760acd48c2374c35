#include "hand_back.h"

#include <stdlib.h>

#include "tensors.h"

enum { SPARE_TENSORS = 16, SPARE_BYTES = 64 }; /* TFLite's kernels rely on both margins */

typedef struct {
    int index;
    tflite_node *node; /* both are valid until a later delegate adds nodes */
    tflite_registration *kernel;
} host_node;

static bool find_node(const host_subgraph *host, int64_t index, host_node *found) {
    *found = (host_node){(int)index};
    return host->get_node(host->context, found->index, &found->node, &found->kernel) == OK;
}

static bool has(span indices, int index) {
    for (size_t i = 0; i < integer_count(indices); i++)
        if (integer(indices, i) == index) return true;
    return false;
}

static bool contains(const tflite_array *indices, int index) {
    for (int i = 0; i < indices->size; i++)
        if (indices->data[i] == index) return true;
    return false;
}

static bool is_in_arena(const tflite_tensor *tensor) {
    return tensor->allocation_type == IN_ARENA || tensor->allocation_type == LASTING_IN_ARENA;
}

/* A kernel keeps pointers to tensors while it adds others, so TFLite reserves spare tensors before calling one. A
   delegate cannot request that. But the array doubles whenever it moves, so we add tensors until it has moved. */
static bool make_room_for_tensors(host_subgraph *host) {
    tflite_context *context = host->context;
    for (int first; context->tensors_size + SPARE_TENSORS > host->tensor_capacity;) {
        const tflite_tensor *before = context->tensors;
        if (context->AddTensors(context, 1, &first) != OK) return false;
        if (context->tensors != before) host->tensor_capacity = 2 * (context->tensors_size - 1);
    }
    return true;
}

/* A tensor that a kernel is about to resize, and the heap memory that it had before. */
typedef struct {
    int index;
    void *memory;
    size_t bytes;
} holding;

/* Resizing an arena tensor drops its memory. The arena has no room planned for it, so allocate it on the heap. */
static bool settle(tflite_tensor *tensor, holding held) {
    const bool is_ours = is_in_arena(tensor);
    if (is_ours && (tensor->data != held.memory || tensor->bytes != held.bytes)) /* RESHAPE sets only the bytes */
        tensor->data = NULL;
    if (tensor->data != held.memory) free(held.memory);
    if (!is_ours) return true;
    tensor->allocation_type = DYNAMIC;
    if (!tensor->data && tensor->bytes) tensor->data = calloc(1, tensor->bytes + SPARE_BYTES);
    return tensor->data || !tensor->bytes;
}

static void swap_temporaries(host_subgraph *host, host_node found) {
    tflite_array *listed = found.node->temporaries;
    found.node->temporaries = host->temporaries[found.index];
    host->temporaries[found.index] = listed;
}

/* Kernels resize a temporary only if its shape differs. So spoil the shape of each that TFLite freed, to get it
   reallocated. */
static void forget_freed(tflite_context *context, const tflite_array *temporaries) {
    for (int i = 0; i < temporaries->size; i++) {
        const tflite_tensor *tensor = tensor_at(context, temporaries->data[i]);
        if (tensor && !tensor->data && tensor->dims && tensor->dims->size) tensor->dims->data[0] = 0;
    }
}

/* After each allocation, LiteRT frees the temporaries of replaced nodes, although kernels keep results in them. So we
   hide a node's temporaries except while we call it. Call this before the kernel, and `swap_temporaries` after it. */
static bool show_temporaries(host_subgraph *host, host_node found) {
    if ((size_t)found.index >= host->node_capacity) {
        const size_t capacity = 2 * (size_t)found.index + 1;
        tflite_array **grown = realloc(host->temporaries, capacity * sizeof *grown);
        if (!grown) return false;
        memset(grown + host->node_capacity, 0, (capacity - host->node_capacity) * sizeof *grown);
        host->temporaries = grown, host->node_capacity = capacity;
    }
    if (host->temporaries[found.index]) return swap_temporaries(host, found), true;
    forget_freed(host->context, found.node->temporaries);
    return (host->temporaries[found.index] = array_new(0));
}

void host_subgraph_free(host_subgraph *self) {
    for (size_t i = 0; i < self->node_capacity; i++) free(self->temporaries[i]);
    free(self->temporaries);
}

/* `planned` lists the outputs that may stay in the arena. Sets `is_dynamic` if the node's shapes are known only after a
   run. */
static bool prepare_node(host_subgraph *host, host_node found, span planned, bool *is_dynamic) {
    tflite_context *context = host->context;
    if (!found.kernel->invoke || !make_room_for_tensors(host)) return false;
    const tflite_array *outputs = found.node->outputs, *earlier = found.node->temporaries;
    const int count = outputs->size + (earlier ? earlier->size : 0);
    holding *held = calloc(count + 1, sizeof *held);
    if (!held) return false;
    for (int i = 0; i < count; i++) {
        const int index = i < outputs->size ? outputs->data[i] : earlier->data[i - outputs->size];
        tflite_tensor *tensor = tensor_at(context, index);
        held[i].index = tensor && !(tensor->allocation_type != DYNAMIC && has(planned, index)) ? index : -1;
        if (held[i].index < 0 || tensor->allocation_type != DYNAMIC) continue;
        held[i].memory = tensor->data, held[i].bytes = tensor->bytes;
        tensor->allocation_type = IN_ARENA; /* to see whether the kernel itself makes it dynamic */
    }
    const int status = found.kernel->prepare ? found.kernel->prepare(context, found.node) : OK;
    bool ok = status == OK || status == SHAPE_NOT_KNOWN;
    *is_dynamic = status == SHAPE_NOT_KNOWN;
    for (int i = 0; i < outputs->size; i++)
        *is_dynamic |= outputs->data[i] >= 0 && context->tensors[outputs->data[i]].allocation_type == DYNAMIC;
    for (int i = 0; i < count; i++)
        if (held[i].index >= 0) ok &= settle(&context->tensors[held[i].index], held[i]);
    /* The kernel may have added some. */
    for (int i = 0; found.node->temporaries && i < found.node->temporaries->size; i++) {
        tflite_tensor *tensor = tensor_at(context, found.node->temporaries->data[i]);
        if (tensor && is_in_arena(tensor)) ok &= settle(tensor, (holding){0});
    }
    free(held);
    return ok;
}

static void make_outputs_dynamic(const host_kernels *self, size_t first_node) {
    host_node found;
    for (size_t i = first_node; i < integer_count(self->nodes) && find_node(self->host, integer(self->nodes, i), &found); i++)
        for (int j = 0; j < found.node->outputs->size; j++)
            if (has(self->outputs, found.node->outputs->data[j]))
                make_dynamic(&self->host->context->tensors[found.node->outputs->data[j]]);
}

static bool failed(const host_node *found, problem *why) {
    return FAIL(why, "the interpreter's own kernel for node %d failed too", found->index);
}

/* Whether to skip the node: a VAR_HANDLE for a variable that we keep, whose handle already holds its id. */
static bool is_left_out(const host_kernels *self, host_node found) {
    if (found.kernel->builtin_code != VAR_HANDLE_OP || !found.node->outputs->size) return false;
    const tflite_tensor *handle = tensor_at(self->host->context, found.node->outputs->data[0]);
    return self->variables->store && handle && handle->allocation_type == CUSTOM;
}

/* READ_VARIABLE takes the variable's shape if the model declares none, and otherwise keeps the declared one. It tells
   the two cases apart by its result's rank in `prepare`, and by whether the result is dynamic in `invoke`. The delegate
   alters both, so the callers use this tensor to restore them. */
static tflite_tensor *result_of_read(const host_kernels *self, host_node found, bool is_shapeless) {
    if (found.kernel->builtin_code != READ_VARIABLE_OP || !self->variables->store || !found.node->outputs->size) return NULL;
    const int index = found.node->outputs->data[0];
    return contains(self->variables->shapeless_reads, index) == is_shapeless ? tensor_at(self->host->context, index) : NULL;
}

static bool prepare_on(host_kernels *self, problem *why) {
    self->is_in_use = true;
    for (bool is_dynamic = false; !is_dynamic && self->prepared < integer_count(self->nodes); self->prepared++) {
        host_node found;
        if (!find_node(self->host, integer(self->nodes, self->prepared), &found)) return DAMAGED(why);
        if (is_left_out(self, found)) continue;
        tflite_tensor *shapeless = result_of_read(self, found, true);
        if (shapeless) shapeless->dims->size = 0;
        if (!show_temporaries(self->host, found)) return FAIL(why, "out of memory");
        const bool ok = prepare_node(self->host, found, self->outputs, &is_dynamic);
        swap_temporaries(self->host, found);
        if (!ok) return failed(&found, why);
        if (is_dynamic) make_outputs_dynamic(self, self->prepared);
    }
    return true;
}

bool host_kernels_prepare(host_kernels *self, problem *why) {
    self->prepared = 0;
    variables_show_handles(self->variables);
    const bool ok = prepare_on(self, why);
    variables_show_values(self->variables);
    return ok;
}

void host_kernels_defer(host_kernels *self) {
    self->prepared = 0;
    make_outputs_dynamic(self, 0);
}

static bool invoke_node(const host_kernels *self, host_node found) {
    tflite_tensor *declared = result_of_read(self, found, false);
    if (declared && declared->allocation_type != DYNAMIC) declared = NULL;
    if (declared && !declared->data && !(declared->data = malloc(declared->bytes + SPARE_BYTES))) return false;
    if (!show_temporaries(self->host, found)) return false;
    if (declared) declared->allocation_type = IN_ARENA;
    const int status = found.kernel->invoke(self->host->context, found.node);
    if (declared) declared->allocation_type = DYNAMIC;
    swap_temporaries(self->host, found);
    return status == OK;
}

static bool invoke_nodes(host_kernels *self, problem *why) {
    tflite_context *context = self->host->context;
    size_t first_dynamic = integer_count(self->nodes);
    for (size_t i = 0; i < integer_count(self->nodes); i++) {
        if (i == self->prepared) {
            if (i && i < first_dynamic) first_dynamic = i;
            if (!prepare_on(self, why)) return self->prepared = 0, false;
        }
        host_node found;
        if (!find_node(self->host, integer(self->nodes, i), &found) || !make_room_for_tensors(self->host))
            return DAMAGED(why);
        if (!is_left_out(self, found) && !invoke_node(self, found)) return self->prepared = 0, failed(&found, why);
    }
    self->prepared = first_dynamic; /* the nodes after a dynamic one are prepared in each run */
    for (size_t i = 0; i < integer_count(self->outputs); i++) free_if_empty(&context->tensors[integer(self->outputs, i)]);
    return true;
}

bool host_kernels_invoke(host_kernels *self, problem *why) {
    if (!variables_send(self->variables)) return FAIL(why, "the resource variables could not be handed to the interpreter");
    variables_show_handles(self->variables);
    const bool ok = invoke_nodes(self, why);
    variables_show_values(self->variables);
    variables_fetch(self->variables); /* a program may read the values from the handles' tensors */
    return ok;
}

/* Frees the intermediate tensors, whose stale values would look current. A constant result stays, since a kernel whose
   inputs are all constant may rely on finding it again. */
void host_kernels_release(host_kernels *self) {
    tflite_tensor *tensors = self->host->context->tensors;
    host_node found;
    for (int i = 0; self->is_in_use && i < self->own_nodes->size; i++) {
        if (!find_node(self->host, self->own_nodes->data[i], &found)) continue;
        bool is_constant = true;
        for (int j = 0; j < found.node->inputs->size; j++)
            is_constant &= found.node->inputs->data[j] < 0 || tensors[found.node->inputs->data[j]].allocation_type == READ_ONLY;
        for (int j = 0; j < found.node->outputs->size; j++) {
            const int index = found.node->outputs->data[j];
            if (index < 0 || is_in_arena(&tensors[index])) continue;
            if (has(self->outputs, index)) {
                if (tensors[index].allocation_type == KNOWN_WHEN_PREPARED) make_dynamic(&tensors[index]);
            } else if (!is_constant && !contains(self->exported, index) && tensors[index].allocation_type == DYNAMIC) {
                free(tensors[index].data);
                tensors[index].data = NULL;
            }
        }
    }
    self->is_in_use = false;
    self->prepared = 0;
}
