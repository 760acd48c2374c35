#include "variant.h"

#include <stdlib.h>

enum { TENSOR, SIZE, IS_OUTPUT, PARTNER, ARGUMENT_FIELDS };
enum { DESTINATION, SOURCE, COPY_SIZE, COPY_FIELDS };

static size_t argument_count(const variant *self) { return integer_count(self->fields.arguments) / ARGUMENT_FIELDS; }

static int64_t argument(const variant *self, size_t index, int field) {
    return integer(self->fields.arguments, index * ARGUMENT_FIELDS + field);
}

variant_fields variant_read(span record) {
    variant_fields fields;
    fields.input_shapes = take(&record);
    fields.outputs = take(&record);
    fields.output_shapes = take(&record);
    fields.blobs = take(&record);
    fields.arguments = take(&record);
    fields.copies = take(&record);
    return fields;
}

bool variant_load(variant *self, const network *file, variant_fields fields, team *helpers, problem *why) {
    *self = (variant){.file = file, .fields = fields};
    if (!(self->pointers = calloc(2 * argument_count(self) + 1, sizeof(void *)))) return FAIL(why, "out of memory");
    self->staging = self->pointers + argument_count(self);
    const size_t count = integer_count(fields.blobs);
    span *blobs = calloc(count + 1, sizeof *blobs);
    if (!blobs) return FAIL(why, "out of memory");
    for (size_t i = 0; i < count; i++) blobs[i] = network_blob(file, integer(fields.blobs, i));
    if (count) self->executable = multidelegate_load(blobs, count, helpers, why);
    free(blobs);
    return !count || self->executable;
}

static bool misfit(problem *why, int64_t tensor) {
    return FAIL(why, "tensor %ld does not have the size for which the model was prepared", tensor);
}

/* Whether an input is the same memory as an output that the code cannot update in place. */
static bool clashes(const variant *self, size_t input) {
    for (size_t i = argument_count(self); i-- && argument(self, i, IS_OUTPUT);)
        if (self->pointers[i] == self->pointers[input] && (int64_t)i != argument(self, input, PARTNER)) return true;
    return false;
}

bool variant_run(variant *self, find_tensor find, void *host, problem *why) {
    for (size_t i = argument_count(self); i--;) { /* the outputs first */
        int64_t size = argument(self, i, SIZE);
        if (!(self->pointers[i] = find(host, argument(self, i, TENSOR), size)))
            return misfit(why, argument(self, i, TENSOR));
        if (argument(self, i, IS_OUTPUT) || !clashes(self, i)) continue;
        if (!self->staging[i] && !(self->staging[i] = malloc(size + 1))) return FAIL(why, "out of memory");
        self->pointers[i] = memcpy(self->staging[i], self->pointers[i], size);
    }
    int32_t status = self->executable ? multidelegate_execute(self->executable, self->pointers) : 0;
    if (status) return multidelegate_explain(self->executable, status, why), false;
    span copies = self->fields.copies;
    for (size_t i = 0; i < integer_count(copies); i += COPY_FIELDS) {
        int64_t tensor = integer(copies, i + DESTINATION), from = integer(copies, i + SOURCE);
        int64_t size = integer(copies, i + COPY_SIZE);
        span source = from < 0 ? network_blob(self->file, ~from) : (span){find(host, from, size), size};
        void *destination = find(host, tensor, size);
        if (!destination || !source.start || source.size != (size_t)size) return misfit(why, tensor);
        memmove(destination, source.start, size);
    }
    return true;
}

void variant_unload(variant *self) {
    multidelegate_unload(self->executable);
    for (size_t i = 0; self->pointers && i < argument_count(self); i++) free(self->staging[i]);
    free(self->pointers);
    *self = (variant){0};
}
