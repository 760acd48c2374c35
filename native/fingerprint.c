#include "fingerprint.h"

#include <stdlib.h>

#include "system.h"

enum { USED = 1, INTERMEDIATE = 2, OUTPUT = 4, HANDLE = 8 }; /* flags for each tensor */
enum { BYTES, GROWTH, GROWN_IN_VERSION, FIELDS }; /* the fields of an entry in the table of extents */

/* State shared while hashing a subgraph and its callees. */
typedef struct {
    description *result;
    span extents;
    tflite_context *root;
    int root_number;
    tflite_array *plan; /* of the root */
    int64_t tensor;     /* the root's tensor that is being hashed, or -1 */
    bool has_sought_name, has_sought_model, is_out_of_memory;
    const char *inner_name;
    int *queue, queued; /* the numbers of the callees, each once */
    bool *is_queued;
} walk;

static void add(uint64_t *hash, const void *bytes, size_t size) { *hash = xxh64(bytes, bytes ? size : 0, *hash); }

/* Hashes bytes from the model's file, and records their location so that they can be checked again. */
static void add_stored(walk *self, uint64_t *hash, const void *bytes, size_t size) {
    description *result = self->result;
    const size_t count = result->hashed_count;
    const uint64_t seed = *hash;
    add(hash, bytes, size);
    if (!bytes || !size) return;
    bool is_full = !(count & (count - 1)); /* the list doubles at each power of two */
    hashed_bytes *list = is_full ? realloc(result->hashed, (2 * count + 1) * sizeof *list) : result->hashed;
    self->is_out_of_memory |= !list;
    if (!list) return;
    result->hashed = list;
    list[result->hashed_count++] = (hashed_bytes){bytes, size, seed, *hash, self->tensor};
}

#define ADD_INTEGERS(hash, ...) add(hash, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}))

static void add_text(uint64_t *hash, const char *text) { add(hash, text, text ? strlen(text) : 0); }

static void add_array(uint64_t *hash, const tflite_array *array) {
    add(hash, array ? array->data : NULL, array ? array->size * sizeof(int) : 0);
}

/* Newer hosts store equal zero points only once, so hash both forms alike. */
static void add_zero_points(uint64_t *hash, const tflite_array *points) {
    int equal = 0;
    while (points && equal < points->size && points->data[equal] == points->data[0]) equal++;
    if (equal && equal == points->size) ADD_INTEGERS(hash, points->data[0]);
    else add_array(hash, points);
}

static void add_tensor(walk *self, const tflite_tensor *tensor) {
    uint64_t *hash = &self->result->computation;
    bool is_constant = tensor->allocation_type == READ_ONLY;
    ADD_INTEGERS(hash, tensor->type, is_constant, tensor->is_variable, tensor->quantization.type);
    if (tensor->quantization.type == AFFINE_QUANTIZATION) {
        const tflite_affine *affine = tensor->quantization.params;
        add_array(hash, affine->scale);
        add_zero_points(hash, affine->zero_point);
        ADD_INTEGERS(hash, affine->quantized_dimension);
    }
    if (is_constant) {
        add_array(hash, tensor->dims);
        add_stored(self, hash, tensor->data, tensor->bytes);
    }
    const tflite_sparsity *sparsity = tensor->sparsity;
    if (!sparsity) return;
    add_array(hash, sparsity->order);
    add_array(hash, sparsity->block_axes);
    for (const tflite_sparse_level *level = sparsity->levels; level < sparsity->levels + sparsity->count; level++) {
        ADD_INTEGERS(hash, level->format, level->extent);
        add_array(hash, level->segments);
        add_array(hash, level->indices);
    }
}

static void mark(const tflite_context *context, uint8_t *marks, const tflite_array *indices, int flag) {
    for (int i = 0; indices && i < indices->size; i++)
        if ((size_t)indices->data[i] < context->tensors_size) marks[indices->data[i]] |= flag;
}

static size_t option_bytes(span extents, size_t code, int version) {
    if (code >= extents.size / FIELDS) return 0;
    const uint8_t *extent = extents.start + FIELDS * code;
    return extent[BYTES] + (version >= extent[GROWN_IN_VERSION] ? extent[GROWTH] : 0);
}

/* The subgraph's outputs. The context does not list them, so ask what a delegate that took every node would produce. */
static tflite_array *find_outputs(tflite_context *context, const tflite_array *plan, uint8_t *marks) {
    tflite_partition *parts;
    int count;
    if (context->PreviewDelegatePartitioning(context, plan, &parts, &count) != OK) return NULL;
    for (int i = 0; i < count; i++) mark(context, marks, parts[i].outputs, OUTPUT);
    tflite_array *outputs = array_new(context->tensors_size);
    if (!outputs) return NULL;
    outputs->size = 0;
    for (size_t index = 0; index < context->tensors_size; index++)
        if (marks[index] & OUTPUT) outputs->data[outputs->size++] = (int)index;
    return outputs;
}

/* The name of an intermediate tensor, or else of a constant. Inputs and outputs will not do, as TFLite may rename
   them. */
static const char *inner_name(tflite_context *context, const tflite_array *plan) {
    uint8_t *marks = calloc(context->tensors_size + 1, 1);
    tflite_array *outputs = marks ? find_outputs(context, plan, marks) : NULL;
    const char *name = NULL;
    for (int i = 0; outputs && !name && i < 2 * plan->size; i++) {
        tflite_node *node;
        tflite_registration *registration;
        if (context->GetNodeAndRegistration(context, plan->data[i % plan->size], &node, &registration) != OK) break;
        const tflite_array *side = i < plan->size ? node->outputs : node->inputs;
        for (int j = 0; !name && j < side->size; j++) {
            size_t index = side->data[j];
            if (index >= context->tensors_size || marks[index] & OUTPUT) continue;
            const tflite_tensor *tensor = &context->tensors[index];
            if ((i < plan->size || tensor->allocation_type == READ_ONLY) && tensor->name && *tensor->name)
                name = tensor->name;
        }
    }
    free(marks);
    free(outputs);
    return name;
}

static const char *root_inner_name(walk *self) {
    if (!self->has_sought_name) self->inner_name = inner_name(self->root, self->plan);
    self->has_sought_name = true;
    return self->inner_name;
}

/* Finds the model's file in memory. It searches only once, so that all the nodes that need it get the same answer. */
static model_file *find_model(walk *self, const void *anchor, int number) {
    if (anchor && !self->has_sought_model) self->result->model = model_file_around(anchor, number);
    self->has_sought_model |= anchor != NULL;
    return &self->result->model;
}

static bool enqueue(walk *self, uint32_t called) {
    const uint32_t count = self->result->model.count;
    if (called >= count) return true;
    if (!self->queue) {
        self->queue = calloc(count, sizeof(int));
        self->is_queued = calloc(count, sizeof(bool));
        if (!self->queue || !self->is_queued) return false;
    }
    if (!self->is_queued[called]) self->queue[self->queued++] = (int)called;
    self->is_queued[called] = true;
    return true;
}

/* A composite's name and attributes do not affect what it computes, so they are not hashed. */
static bool add_composite(walk *self, const tflite_composite *options, int number) {
    if (!options || !options->name) return true;
    ADD_INTEGERS(&self->result->computation, options->subgraph_index);
    find_model(self, options->name, number);
    return enqueue(self, options->subgraph_index);
}

/* TFLite reports version 1 for any custom op that it has no kernel for, so the version is read from the model's
   file. */
static void add_custom(walk *self, int number, int index, const tflite_node *node, const char *name) {
    add_text(&self->result->computation, name);
    add_stored(self, &self->result->computation, node->custom_initial_data, node->custom_initial_data_size);
    const void *anchor = root_inner_name(self);
    if (!anchor && node->custom_initial_data_size) anchor = node->custom_initial_data;
    ADD_INTEGERS(&self->result->details, multidelegate_op_version(find_model(self, anchor, number), number, index));
}

/* Whether the model can be found by the name of one of the root's inner tensors. */
static bool find_by_name(walk *self) {
    if (root_inner_name(self))
        self->result->is_found_by_name = find_model(self, self->inner_name, self->root_number)->count > 0;
    return self->result->is_found_by_name;
}

/* The first version of FULLY_CONNECTED whose options are certain to have a quant_spec. It is 0 in release 0.1's table,
   whose hashes cover neither quant_specs nor blocks that have a shape. */
static int version_with_spec(const walk *self) {
    const size_t place = FIELDS * FULLY_CONNECTED_OP + GROWN_IN_VERSION;
    return place < self->extents.size ? self->extents.start[place] : 0;
}

/* LiteRT also honours a quant_spec at earlier versions, but only on int2 weights. Then it is read from the model's
   file. */
static void add_quant_spec(walk *self, const tflite_context *context, int number, int index, const tflite_node *node,
                           int version) {
    const tflite_fully_connected *options = node->builtin_data;
    const size_t weights = node->inputs->size > 1 ? (size_t)node->inputs->data[1] : context->tensors_size;
    file_vector spec = {0};
    if (options && version >= version_with_spec(self))
        spec = (file_vector){options->quant_spec, options->quant_spec_size};
    else if (weights < context->tensors_size && context->tensors[weights].type == INT2_TYPE && find_by_name(self))
        spec = multidelegate_quant_spec(&self->result->model, number, index);
    if (spec.count) add_stored(self, &self->result->computation, spec.start, spec.count);
}

/* Whether we can keep the variables depends on every other subgraph, so CALL_ONCE counts as calling them all. */
static bool add_references(walk *self, int code, const void *options) {
    for (int i = 0; code == VAR_HANDLE_OP && i < 2; i++)
        add_text(&self->result->computation, ((const char *const *)options)[i]);
    if ((code != IF_OP && code != WHILE_OP && code != CALL_ONCE_OP) || !find_by_name(self)) return true;
    const uint32_t count = self->result->model.count;
    for (uint32_t i = 0; i < (code == CALL_ONCE_OP ? count : 2); i++) {
        int called = code == CALL_ONCE_OP ? (int)i : ((const int *)options)[i];
        if (called != self->root_number && !enqueue(self, called)) return false;
    }
    return true;
}

/* Hashes the builtin code of the only node of subgraph `called`: nothing if it has no node, and -1 if it has
   several. */
static void add_short_body(uint64_t *hash, tflite_context *caller, int number, int called) {
    tflite_context *body;
    tflite_array *plan;
    tflite_node *node;
    tflite_registration *registration;
    int code = -1, count = 1;
    if (called != number && caller->AcquireSubgraphContext(caller, called, &body) == OK) {
        /* A delegate's node is numbered after the nodes that it replaces, so a plan of {1} also means one node. */
        if (body->GetExecutionPlan(body, &plan) == OK && plan->size <= 1) count = plan->size;
        else plan = NULL;
        if (plan && count && plan->data[0] <= 1 && body->GetNodeAndRegistration(body, 0, &node, &registration) == OK)
            code = registration->builtin_code;
        caller->ReleaseSubgraphContext(caller, called);
    }
    add(hash, &code, count * sizeof code);
}

/* Hashes the option struct and, for the few ops that need it, the data that the struct refers to. */
static void add_options(walk *self, tflite_context *context, int number, int code, const tflite_node *node,
                        size_t size) {
    uint64_t *hash = &self->result->computation;
    const char *options = node->builtin_data;
    if ((code == SEQUENCE_RNN_OP || code == BIDIRECTIONAL_RNN_OP) && options && size > 4) {
        add(hash, options, 1); /* TFLite 2.14 does not clear the padding after their first field */
        options += 4, size -= 4;
    }
    add(hash, options, size);
    if (code == BUCKETIZE_OP) {
        const tflite_bucketize *buckets = node->builtin_data;
        add_stored(self, hash, buckets ? buckets->boundaries : NULL, buckets ? buckets->count * sizeof(float) : 0);
    } else if (code == GENERATOR_OP && node->outputs->size > 1) {
        size_t output = node->outputs->data[1];
        add_array(hash, output < context->tensors_size ? context->tensors[output].dims : NULL);
    } else if ((code == SCATTER_OP || code == REDUCE_WINDOW_OP) && options) {
        int called, offset = code == SCATTER_OP ? SCATTER_BODY_OFFSET : REDUCE_WINDOW_BODY_OFFSET;
        memcpy(&called, options + offset, sizeof called);
        add_short_body(hash, context, number, called);
    }
}

/* Sets `overwrites` if the node gives a second value to a tensor. */
static bool add_node(walk *self, tflite_context *context, int number, int index, uint8_t *marks, bool *overwrites) {
    uint64_t *hash = &self->result->computation;
    tflite_node *node;
    tflite_registration *registration;
    if (context->GetNodeAndRegistration(context, index, &node, &registration) != OK) return false;
    int code = registration->builtin_code;
    ADD_INTEGERS(hash, index, code, registration->version);
    add_array(hash, node->inputs);
    add_array(hash, node->outputs);
    add_array(hash, node->intermediates);
    if (code == CUSTOM_OP) {
        add_custom(self, number, index, node, registration->custom_name);
    } else if (code == COMPOSITE_OP) {
        if (!add_composite(self, node->builtin_data, number)) return false;
    } else {
        add_options(self, context, number, code, node, option_bytes(self->extents, code, registration->version));
        if (node->builtin_data && !add_references(self, code, node->builtin_data)) return false;
    }
    if (code == FULLY_CONNECTED_OP && version_with_spec(self))
        add_quant_spec(self, context, number, index, node, registration->version);
    if (code == VAR_HANDLE_OP) mark(context, marks, node->outputs, HANDLE);
    mark(context, marks, node->inputs, USED);
    mark(context, marks, node->intermediates, INTERMEDIATE);
    for (int i = 0; i < node->outputs->size; i++) {
        size_t output = node->outputs->data[i];
        if (output >= context->tensors_size) continue;
        *overwrites |= marks[output] & USED || context->tensors[output].allocation_type == READ_ONLY;
        marks[output] |= USED;
    }
    return true;
}

static void add_blocks(walk *self, const tflite_context *context, const tflite_blockwise *blocks) {
    add(&self->result->computation, blocks, sizeof *blocks);
    if ((size_t)blocks->scale < context->tensors_size) add_tensor(self, &context->tensors[blocks->scale]);
    if ((size_t)blocks->zero_point < context->tensors_size) add_tensor(self, &context->tensors[blocks->zero_point]);
}

static void add_tensors(walk *self, const tflite_context *context, const uint8_t *marks) {
    description *result = self->result;
    for (size_t index = 0; index < context->tensors_size; index++) {
        if (!marks[index]) continue;
        tflite_tensor *tensor = &context->tensors[index], handle;
        if (marks[index] & HANDLE && tensor->allocation_type == CUSTOM) /* we are using it to hold a variable's value */
            handle = (tflite_tensor){RESOURCE_TYPE, .name = tensor->name}, tensor = &handle;
        self->tensor = context == self->root ? (int64_t)index : -1;
        add_tensor(self, tensor);
        if (tensor->quantization.type == BLOCKWISE_QUANTIZATION) add_blocks(self, context, tensor->quantization.params);
        if (tensor->quantization.type == SHAPED_BLOCKS_QUANTIZATION && version_with_spec(self)) {
            const tflite_shaped_blocks *blocks = tensor->quantization.params;
            add_blocks(self, context, &blocks->common);
            add_array(&result->computation, blocks->block_shape);
        }
        add_stored(self, &result->details, tensor->name, tensor->name ? strlen(tensor->name) : 0);
        ADD_INTEGERS(&result->details, tensor->allocation_type == KNOWN_WHEN_PREPARED);
        add_array(&result->details, tensor->dims);
        add_array(&result->details, tensor->dims_signature);
    }
    self->tensor = -1;
}

static void add_ports(walk *self, const tflite_context *context, uint8_t *marks, file_vector ports) {
    add_stored(self, &self->result->computation, ports.start, ports.count * sizeof(int));
    for (uint32_t i = 0, index; i < ports.count; i++) {
        memcpy(&index, ports.start + i * sizeof index, sizeof index);
        if (index < context->tensors_size) marks[index] |= USED;
    }
}

static bool add_callee(walk *self, tflite_context *caller, int number) {
    tflite_context *context;
    if (caller->AcquireSubgraphContext(caller, number, &context) != OK) return false;
    const outline body = multidelegate_outline(&self->result->model, number);
    uint8_t *marks = calloc(context->tensors_size + 1, 1);
    bool ok = marks, overwrites = false; /* overwriting only makes us decline the callers */
    ADD_INTEGERS(&self->result->computation, number, (int)body.node_count);
    for (uint32_t index = 0; ok && index < body.node_count; index++)
        ok = add_node(self, context, number, (int)index, marks, &overwrites);
    if (ok) {
        add_ports(self, context, marks, body.inputs);
        add_ports(self, context, marks, body.outputs);
        add_tensors(self, context, marks);
    }
    free(marks);
    caller->ReleaseSubgraphContext(caller, number);
    return ok;
}

bool multidelegate_describe(tflite_context *context, int number, const uint8_t *extents, size_t extents_size,
                            description *result) {
    *result = (description){0};
    add(&result->details, extents, extents_size); /* the table may come from an older release's file */
    walk self = {result, {extents, extents_size}, context, number, .tensor = -1};
    tflite_array *plan;
    uint8_t *marks = calloc(context->tensors_size + 1, 1);
    bool ok = marks && context->GetExecutionPlan(context, &plan) == OK, overwrites = false;
    /* Copy the plan: TFLite frees it when asked again, as happens if a callee names this subgraph as its body. */
    ok = ok && (self.plan = plan = array_copy(plan));
    for (int i = 0; ok && i < plan->size; i++)
        ok = add_node(&self, context, number, plan->data[i], marks, &overwrites) && !overwrites;
    if (ok) add_tensors(&self, context, marks);
    for (int i = 0; ok && i < self.queued; i++) ok = add_callee(&self, context, self.queue[i]);
    ok = ok && (result->outputs = find_outputs(context, plan, marks));
    if (ok) add_array(&result->computation, result->outputs);
    free(marks);
    free(self.plan);
    free(self.queue);
    free(self.is_queued);
    return ok && !self.is_out_of_memory;
}

void multidelegate_free_description(description *self) {
    free(self->outputs);
    free(self->hashed);
    *self = (description){0};
}

bool multidelegate_are_unchanged(const hashed_bytes *hashed, size_t count) {
    for (const hashed_bytes *each = hashed; each < hashed + count; each++) {
        const uint8_t *last = (const uint8_t *)each->start + each->size - 1;
        if (!is_readable(last) || xxh64(each->start, each->size, each->seed) != each->hash) return false;
    }
    return true;
}
