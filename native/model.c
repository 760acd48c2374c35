/* Implements multidelegate.h: runs a whole model on our own tensors, without an interpreter. */

#define _GNU_SOURCE
#include <stdlib.h>

#include "multidelegate.h"
#include "partition.h"
#include "tensors.h"

enum { INDEX, TYPE, SIZE, ZERO_POINT, FILL, ELEMENT_SIZE };
enum { MOST_TENSORS = 1 << 24 };
#define MOST_BYTES ((int64_t)1 << 36)

typedef struct {
    multidelegate_tensor tensor;
    int64_t index, element_size, shape[MOST_AXES];
    span least, greatest; /* the range of an input's extents; empty if there is no limit */
} port;

struct multidelegate_model {
    tflite_context context; /* first, so that `on_resize` can cast it to the model; only its tensors are used */
    network file;
    partition partition;
    port *ports; /* the inputs, the outputs, and then the state */
    size_t input_count, output_count, port_count;
    problem last_failure;
};

/* A tensor may be listed twice, for example as an input and an output. The first entry owns its memory. */
static port *port_of(const multidelegate_model *self, int64_t index) {
    for (size_t i = 0; i < self->port_count; i++)
        if (self->ports[i].index == index) return &self->ports[i];
    return NULL;
}

/* Takes ownership of `dims`, like TFLite's ResizeTensor. A version 2 file gives fixed sizes in bytes. */
static int on_resize(tflite_context *context, tflite_tensor *tensor, tflite_array *dims) {
    port *own = port_of((multidelegate_model *)context, tensor - context->tensors);
    int64_t size = !own || dims->size > MOST_AXES ? -1 : own->element_size > 0 ? own->element_size : (int64_t)own->tensor.size;
    for (int axis = 0; size >= 0 && own->element_size > 0 && axis < dims->size; axis++)
        if (__builtin_mul_overflow(size, dims->data[axis], &size)) size = -1;
    void *data;
    if (size < 0 || size > MOST_BYTES || posix_memalign(&data, 64, size + 1)) return free(dims), ERROR;
    free(tensor->data);
    free(tensor->dims);
    *tensor = (tflite_tensor){own->tensor.type, memset(data, 0, size), dims, .allocation_type = IN_ARENA, .bytes = size};
    for (int axis = 0; axis < dims->size; axis++) own->shape[axis] = dims->data[axis];
    own->tensor.rank = dims->size;
    own->tensor.shape = own->shape;
    own->tensor.size = size;
    own->tensor.data = data;
    return OK;
}

static bool add_port(multidelegate_model *self, span record, problem *why) {
    const span name = take(&record), numbers = take(&record), scale = take(&record), shape = take(&record);
    const span first_value = take(&record), least = take(&record), greatest = take(&record);
    if (integer_count(numbers) <= FILL || scale.size != sizeof(double)) return DAMAGED(why);
    port *added = &self->ports[self->port_count++];
    *added = (port){{string(name), (int)integer(numbers, TYPE), .scale = *(const double *)scale.start,
                     .zero_point = integer(numbers, ZERO_POINT), .size = integer(numbers, SIZE)},
                    integer(numbers, INDEX), integer(numbers, ELEMENT_SIZE), .least = least, .greatest = greatest};
    if (port_of(self, added->index) != added) return true;
    if (!resize_tensor(&self->context, added->index, (const int64_t *)shape.start, integer_count(shape), why))
        return DAMAGED(why);
    memset(added->tensor.data, (int)integer(numbers, FILL), added->tensor.size);
    if (first_value.size && first_value.size == added->tensor.size)
        memcpy(added->tensor.data, first_value.start, first_value.size);
    return true;
}

static bool add_ports(multidelegate_model *self, const span lists[3], problem *why) {
    size_t count = 0, tensors = 0;
    for (int i = 0; i < 3; i++) {
        for (span rest = lists[i]; rest.size; count++) {
            span record = take(&rest);
            take(&record);
            const uint64_t index = integer(take(&record), INDEX);
            if (index >= MOST_TENSORS) return DAMAGED(why);
            if (index >= tensors) tensors = index + 1;
        }
    }
    self->ports = calloc(count + 1, sizeof(port));
    self->context = (tflite_context){tensors, .tensors = calloc(tensors + 1, sizeof(tflite_tensor)), .ResizeTensor = on_resize};
    if (!self->ports || !self->context.tensors) return FAIL(why, "out of memory");
    self->input_count = field_count(lists[0]);
    self->output_count = field_count(lists[1]);
    for (int i = 0; i < 3; i++)
        for (span rest = lists[i]; rest.size;)
            if (!add_port(self, take(&rest), why)) return false;
    return true;
}

static bool prepare(partition *self, problem *why) {
    if (!partition_select(self, why)) return false;
    if (self->current && !self->current->is_handed_back) return partition_resize_outputs(self, why);
    self->current = NULL;
    return partition_describe_inputs(self, why), false;
}

static bool load(multidelegate_model *self, const char *path, int threads, problem *why) {
    if (!network_open(&self->file, path, why)) return false;
    span section = self->file.whole_model, reason = take(&section), record = take(&section);
    if (reason.size) return FAIL(why, "the model needs an interpreter, since %.*s", TEXT(reason));
    if (!record.size) return DAMAGED(why);
    self->partition = (partition){&self->context, multidelegate_new_team(threads > 0 ? threads : self->file.threads)};
    span variants = record, compiled = take(&record);
    if (self->file.version == 2) {
        variants.size -= record.size; /* version 2 has a single variant where later ones have a partition */
    } else {
        self->partition.shaped = take(&compiled);
        variants = take(&compiled);
    }
    const span inputs = take(&record), outputs = take(&record), state = take(&record);
    return partition_add_from_file(&self->partition, variants, &self->file, why) &&
           add_ports(self, (span[]){inputs, outputs, state}, why) && prepare(&self->partition, why);
}

multidelegate_model *multidelegate_open(const char *path, int threads, char *error, size_t error_size) {
    problem why = {"out of memory"};
    multidelegate_model *self = calloc(1, sizeof *self);
    if (self && load(self, path, threads, &why)) return self;
    if (error) snprintf(error, error_size, "%s: %s", path, why.text);
    multidelegate_close(self);
    return NULL;
}

const multidelegate_tensor *multidelegate_input(const multidelegate_model *self, int index) {
    return (size_t)index < self->input_count ? &port_of(self, self->ports[index].index)->tensor : NULL;
}

const multidelegate_tensor *multidelegate_output(const multidelegate_model *self, int index) {
    const port *outputs = self->ports + self->input_count;
    return (size_t)index < self->output_count ? &port_of(self, outputs[index].index)->tensor : NULL;
}

static bool allows(const port *input, const int64_t *shape, problem *why) {
    for (int axis = 0; axis < input->tensor.rank; axis++) {
        const bool is_fixed = input->element_size <= 0, has_range = input->least.size;
        const int64_t least = is_fixed ? input->shape[axis] : has_range ? integer(input->least, axis) : 0;
        const int64_t greatest = is_fixed ? least : has_range ? integer(input->greatest, axis) : INT32_MAX;
        if (shape[axis] < least || shape[axis] > greatest)
            return FAIL(why, "axis %d of input \"%.200s\" takes %ld to %ld, not %ld; see --shape of `delegate compile`", axis,
                        input->tensor.name, least, greatest, shape[axis]);
    }
    return true;
}

const char *multidelegate_resize(multidelegate_model *self, const int64_t *const *shapes) {
    problem *why = &self->last_failure;
    for (size_t i = 0; i < self->input_count; i++)
        if (shapes[i] && !allows(port_of(self, self->ports[i].index), shapes[i], why)) return why->text;
    self->partition.current = NULL;
    for (size_t i = 0; i < self->input_count; i++) {
        const port *input = port_of(self, self->ports[i].index);
        if (shapes[i] && !resize_tensor(&self->context, input->index, shapes[i], input->tensor.rank, why)) return why->text;
    }
    return prepare(&self->partition, why) ? NULL : why->text;
}

const char *multidelegate_run(multidelegate_model *self) {
    problem *why = &self->last_failure;
    partition *own = &self->partition;
    if ((!own->current && !prepare(own, why)) || !partition_find_tensors(own, why)) return why->text;
    const int32_t status = partition_execute(own);
    if (status) multidelegate_explain(own->current->executable, status, why);
    return status ? why->text : NULL;
}

void multidelegate_close(multidelegate_model *self) {
    if (!self) return;
    partition_free(&self->partition);
    multidelegate_free_team(self->partition.team);
    for (size_t i = 0; self->context.tensors && i < self->port_count; i++) {
        tflite_tensor *tensor = &self->context.tensors[self->ports[i].index];
        free(tensor->data);
        free(tensor->dims);
        *tensor = (tflite_tensor){0};
    }
    free(self->context.tensors);
    free(self->ports);
    network_close(&self->file);
    free(self);
}
