/* multidelegate.h: a whole model, with tensors of our own in place of an interpreter's. */

#define _GNU_SOURCE
#include <stdlib.h>

#include "multidelegate.h"
#include "variant.h"

enum { INDEX, TYPE, SIZE, ZERO_POINT, FILL };

typedef struct {
    multidelegate_tensor tensor;
    int64_t index;
} port;

struct multidelegate_model {
    network file;
    team *team;
    variant variant;
    port *ports; /* the inputs, the outputs, and then the state */
    size_t input_count, output_count, port_count;
    problem last_failure;
};

static bool add_ports(multidelegate_model *self, span records, problem *why) {
    while (records.size) {
        span record = take(&records), name = take(&record), numbers = take(&record);
        span scale = take(&record), shape = take(&record), first_value = take(&record);
        if (integer_count(numbers) <= FILL || scale.size != sizeof(double) || (uint64_t)integer(numbers, SIZE) >> 36)
            return DAMAGED(why);
        multidelegate_tensor tensor = {
            .name = string(name),
            .type = (int)integer(numbers, TYPE),
            .rank = (int)integer_count(shape),
            .shape = (const int64_t *)shape.start,
            .scale = *(const double *)scale.start,
            .zero_point = integer(numbers, ZERO_POINT),
            .size = integer(numbers, SIZE),
        };
        if (posix_memalign(&tensor.data, 64, tensor.size + 1)) return FAIL(why, "out of memory");
        memset(tensor.data, (int)integer(numbers, FILL), tensor.size);
        if (first_value.size && first_value.size == tensor.size) memcpy(tensor.data, first_value.start, tensor.size);
        self->ports[self->port_count++] = (port){tensor, integer(numbers, INDEX)};
    }
    return true;
}

static bool load(multidelegate_model *self, const char *path, int threads, problem *why) {
    if (!network_open(&self->file, path, why)) return false;
    span section = self->file.whole_model, reason = take(&section), record = take(&section);
    if (reason.size) return FAIL(why, "the model needs an interpreter, since %.*s", TEXT(reason));
    if (!record.size) return DAMAGED(why);
    span compiled = take(&record), inputs = take(&record), outputs = take(&record), state = take(&record);
    self->input_count = field_count(inputs);
    self->output_count = field_count(outputs);
    self->ports = calloc(self->input_count + self->output_count + field_count(state) + 1, sizeof(port));
    if (!self->ports) return FAIL(why, "out of memory");
    self->team = multidelegate_new_team(threads > 0 ? threads : self->file.threads);
    return variant_read_from_file(&self->variant, compiled, (span){0}, &self->file, why) &&
           variant_load(&self->variant, self->team, why) &&
           add_ports(self, inputs, why) && add_ports(self, outputs, why) && add_ports(self, state, why);
}

multidelegate_model *multidelegate_open(const char *path, int threads, char *error, size_t error_size) {
    problem why = {"out of memory"};
    multidelegate_model *self = calloc(1, sizeof *self);
    if (self && load(self, path, threads, &why)) return self;
    if (error) snprintf(error, error_size, "%s: %s", path, why.text);
    multidelegate_close(self);
    return NULL;
}

/* One tensor may be listed twice, as an input and an output, say. The first entry has its memory. */
static const port *port_of(const multidelegate_model *self, int64_t index) {
    for (size_t i = 0; i < self->port_count; i++)
        if (self->ports[i].index == index) return &self->ports[i];
    return NULL;
}

const multidelegate_tensor *multidelegate_input(const multidelegate_model *self, int index) {
    return (size_t)index < self->input_count ? &port_of(self, self->ports[index].index)->tensor : NULL;
}

const multidelegate_tensor *multidelegate_output(const multidelegate_model *self, int index) {
    const port *outputs = self->ports + self->input_count;
    return (size_t)index < self->output_count ? &port_of(self, outputs[index].index)->tensor : NULL;
}

static void *find(void *self, int64_t index, int64_t size) {
    const port *found = port_of(self, index);
    return found && found->tensor.size == (size_t)size ? found->tensor.data : NULL;
}

const char *multidelegate_run(multidelegate_model *self) {
    if (!variant_find_tensors(&self->variant, find, self, &self->last_failure)) return self->last_failure.text;
    const int32_t status = variant_execute(&self->variant);
    if (status) multidelegate_explain(self->variant.executable, status, &self->last_failure);
    return status ? self->last_failure.text : NULL;
}

void multidelegate_close(multidelegate_model *self) {
    if (!self) return;
    variant_free(&self->variant);
    multidelegate_free_team(self->team);
    for (size_t i = 0; i < self->port_count; i++) free(self->ports[i].tensor.data);
    free(self->ports);
    network_close(&self->file);
    free(self);
}
