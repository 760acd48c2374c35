#include "fingerprint.h"

#include <stdlib.h>

#include "model_file.h"
#include "records.h"

enum { USED = 1, INTERMEDIATE = 2, OUTPUT = 4 }; /* what is known of a tensor */
enum { BYTES, GROWTH, GROWN_IN_VERSION, FIELDS }; /* of an entry in the table of extents */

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

static void add(uint64_t *hash, const void *bytes, size_t size) { *hash = xxh64(bytes, bytes ? size : 0, *hash); }

#define ADD_INTEGERS(hash, ...) add(hash, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}))

static void add_text(uint64_t *hash, const char *text) { add(hash, text, text ? strlen(text) : 0); }

static void add_array(uint64_t *hash, const tflite_array *array) {
    add(hash, array ? array->data : NULL, array ? array->size * sizeof(int) : 0);
}

static void add_zero_points(uint64_t *hash, const tflite_array *points) {
    int equal = 0;
    while (points && equal < points->size && points->data[equal] == points->data[0]) equal++;
    if (equal && equal == points->size) ADD_INTEGERS(hash, points->data[0]);
    else add_array(hash, points);
}

static void add_tensor(uint64_t *hash, const tflite_tensor *tensor) {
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
        add(hash, tensor->data, tensor->bytes);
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

/* That of a result which is no output, or else of a constant. The host may rename a subgraph's inputs and outputs. */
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

/* What the hashing of a subgraph and of its callees shares. */
typedef struct {
    description *result;
    span extents;
    tflite_context *root;
    int root_number;
    bool follows_references; /* to callees and to the scales of blocks, as an older release's file did not */
    tflite_array *plan;      /* of the root */
    const char *tensor_name; /* without one, loops and branches are declined, and so not followed */
    model_file model;        /* found at the first call */
    int *queue, queued;      /* the numbers of the callees, each once */
    bool *is_queued;
} walk;

static bool enqueue(walk *self, uint32_t called) {
    if (!self->queue) {
        self->queue = calloc(self->model.count, sizeof(int));
        self->is_queued = calloc(self->model.count, sizeof(bool));
        if (!self->queue || !self->is_queued) return false;
    }
    if (called < self->model.count && !self->is_queued[called]) {
        self->is_queued[called] = true;
        self->queue[self->queued++] = (int)called;
    }
    return true;
}

static bool add_composite(walk *self, const tflite_composite *options, int number) {
    if (!options || !options->name) return true;
    ADD_INTEGERS(&self->result->computation, options->subgraph_index);
    if (!self->model.count) self->model = model_file_around(options->name, number);
    return enqueue(self, options->subgraph_index);
}

/* Whether variables can be ours depends on every other subgraph, so CALL_ONCE counts as calling them all. */
static bool add_references(walk *self, int code, const void *options) {
    for (int i = 0; code == VAR_HANDLE_OP && i < 2; i++)
        add_text(&self->result->computation, ((const char *const *)options)[i]);
    if (code != IF_OP && code != WHILE_OP && code != CALL_ONCE_OP) return true;
    if (!self->tensor_name && !(self->tensor_name = inner_name(self->root, self->plan))) return true;
    if (!self->model.count) self->model = model_file_around(self->tensor_name, self->root_number);
    for (uint32_t i = 0; i < (code == CALL_ONCE_OP ? self->model.count : 2); i++) {
        int called = code == CALL_ONCE_OP ? (int)i : ((const int *)options)[i];
        if (called != self->root_number && !enqueue(self, called)) return false;
    }
    return true;
}

/* The builtin code of the only node of subgraph `called`, nothing if it has no node, and otherwise -1. */
static void add_short_body(uint64_t *hash, tflite_context *caller, int number, int called) {
    tflite_context *body;
    tflite_array *plan;
    tflite_node *node;
    tflite_registration *registration;
    int code = -1, count = 1;
    if (called != number && caller->AcquireSubgraphContext(caller, called, &body) == OK) {
        /* A delegate's node is numbered after those that it replaces. So a plan of {1} also stands for one node. */
        if (body->GetExecutionPlan(body, &plan) == OK && plan->size <= 1) count = plan->size;
        else plan = NULL;
        if (plan && count && plan->data[0] <= 1 && body->GetNodeAndRegistration(body, 0, &node, &registration) == OK)
            code = registration->builtin_code;
        caller->ReleaseSubgraphContext(caller, called);
    }
    add(hash, &code, count * sizeof code);
}

/* The option struct and, for the few ops whose result depends on more, what it leads to. */
static void add_options(uint64_t *hash, tflite_context *context, int number, int code, const tflite_node *node,
                        size_t size) {
    const char *options = node->builtin_data;
    if ((code == SEQUENCE_RNN_OP || code == BIDIRECTIONAL_RNN_OP) && options && size > 4) {
        add(hash, options, 1); /* TFLite 2.14 does not clear the padding after their first field */
        options += 4, size -= 4;
    }
    add(hash, options, size);
    if (!size) return; /* as in the table of an older file, which has no code for the ops below */
    if (code == BUCKETIZE_OP) {
        const tflite_bucketize *buckets = node->builtin_data;
        add(hash, buckets ? buckets->boundaries : NULL, buckets ? buckets->count * sizeof(float) : 0);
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
        add_text(hash, registration->custom_name);
        add(hash, node->custom_initial_data, node->custom_initial_data_size);
    } else if (code == COMPOSITE_OP && self->follows_references) {
        if (!add_composite(self, node->builtin_data, number)) return false;
    } else {
        add_options(hash, context, number, code, node, option_bytes(self->extents, code, registration->version));
        if (node->builtin_data && self->follows_references && !add_references(self, code, node->builtin_data))
            return false;
    }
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

static void add_blocks(uint64_t *hash, const tflite_context *context, const tflite_blockwise *blocks) {
    add(hash, blocks, sizeof *blocks);
    if ((size_t)blocks->scale < context->tensors_size) add_tensor(hash, &context->tensors[blocks->scale]);
    if ((size_t)blocks->zero_point < context->tensors_size) add_tensor(hash, &context->tensors[blocks->zero_point]);
}

static void add_tensors(walk *self, const tflite_context *context, const uint8_t *marks) {
    description *result = self->result;
    for (size_t index = 0; index < context->tensors_size; index++) {
        if (!marks[index]) continue;
        const tflite_tensor *tensor = &context->tensors[index];
        add_tensor(&result->computation, tensor);
        if (tensor->quantization.type == BLOCKWISE_QUANTIZATION && self->follows_references)
            add_blocks(&result->computation, context, tensor->quantization.params);
        add_text(&result->details, tensor->name);
        add_array(&result->details, tensor->dims);
        add_array(&result->details, tensor->dims_signature);
    }
}

static void add_ports(uint64_t *hash, const tflite_context *context, uint8_t *marks, file_vector ports) {
    add(hash, ports.start, ports.count * sizeof(int));
    for (uint32_t i = 0, index; i < ports.count; i++) {
        memcpy(&index, ports.start + i * sizeof index, sizeof index);
        if (index < context->tensors_size) marks[index] |= USED;
    }
}

static bool add_callee(walk *self, tflite_context *caller, int number) {
    tflite_context *context;
    if (caller->AcquireSubgraphContext(caller, number, &context) != OK) return false;
    const outline body = model_file_outline(self->model, number);
    uint8_t *marks = calloc(context->tensors_size + 1, 1);
    bool ok = marks, overwrites = false; /* if it does, only its callers are declined */
    ADD_INTEGERS(&self->result->computation, number, (int)body.node_count);
    for (uint32_t index = 0; ok && index < body.node_count; index++)
        ok = add_node(self, context, number, (int)index, marks, &overwrites);
    if (ok) {
        add_ports(&self->result->computation, context, marks, body.inputs);
        add_ports(&self->result->computation, context, marks, body.outputs);
        add_tensors(self, context, marks);
    }
    free(marks);
    caller->ReleaseSubgraphContext(caller, number);
    return ok;
}

int multidelegate_describe(tflite_context *context, int number, const uint8_t *extents, int extents_size,
                           description *result) {
    *result = (description){0};
    add(&result->details, extents, extents_size);
    walk self = {result, {extents, extents_size}, context, number,
                 .follows_references = extents_size / FIELDS > COMPOSITE_OP};
    tflite_array *plan;
    uint8_t *marks = calloc(context->tensors_size + 1, 1);
    bool ok = marks && context->GetExecutionPlan(context, &plan) == OK, overwrites = false;
    /* The host frees its own array if a callee names this subgraph as a body, whose plan is then asked for. */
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
    return ok;
}
