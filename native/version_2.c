/* Reads a variant from a version 2 cached network, which refers to TFLite's tensors where later versions use slots. */

#include <stdlib.h>

#include "variant.h"

enum { TENSOR, SIZE, IS_OUTPUT, PARTNER, ARGUMENT_FIELDS };
enum { DESTINATION, SOURCE, COPY_SIZE, COPY_FIELDS };

static int64_t find_result(const variant *self, int64_t tensor) {
    for (size_t i = self->input_count; i < self->slot_count; i++)
        if (self->slots[i].tensor == tensor) return i;
    return NONE;
}

/* The slot has no element size, so it keeps the fixed size that it is given here. */
static int64_t add_slot(variant *self, int64_t tensor, int64_t size) {
    self->slots[self->slot_count] = (slot){tensor, NONE, NONE, .size = size};
    return self->slot_count++;
}

static int64_t result_slot(variant *self, int64_t tensor, int64_t size) {
    int64_t index = find_result(self, tensor);
    if (index == NONE) index = add_slot(self, tensor, size);
    self->slots[index].size = size;
    return index;
}

bool variant_read_version_2(variant **result, span record, const network *file) {
    const span input_shapes = take(&record);
    span outputs = take(&record), output_shapes = take(&record), blobs = take(&record);
    const span arguments = take(&record), copies = take(&record);
    const size_t argument_count = integer_count(arguments) / ARGUMENT_FIELDS;
    const size_t copy_count = integer_count(copies) / COPY_FIELDS;
    variant *self = *result = variant_new(argument_count + 2 * copy_count + integer_count(outputs));
    if (!self || !(self->blobs = calloc(integer_count(blobs) + 1, sizeof(span)))) return false;
    self->fit.shapes = input_shapes;
    for (; self->blob_count < integer_count(blobs); self->blob_count++)
        self->blobs[self->blob_count] = network_blob(file, integer(blobs, self->blob_count));
#define ARGUMENT(index, field) integer(arguments, (index) * ARGUMENT_FIELDS + (field))
#define COPY(index, field) integer(copies, (index) * COPY_FIELDS + (field))

    /* The inputs are the code's inputs, followed by a slot for the source of each copy, which may stay unused. */
    for (size_t i = 0; i < argument_count && !ARGUMENT(i, IS_OUTPUT); i++)
        self->arguments[self->argument_count++] = add_slot(self, ARGUMENT(i, TENSOR), ARGUMENT(i, SIZE));
    const size_t code_inputs = self->argument_count;
    for (size_t i = 0; i < copy_count; i++) add_slot(self, NONE, 0);
    self->input_count = self->slot_count;

    for (; self->resized_count < integer_count(outputs); self->resized_count++)
        self->slots[add_slot(self, integer(outputs, self->resized_count), 0)].extents = take(&output_shapes);
    for (size_t i = code_inputs; i < argument_count; i++)
        self->arguments[self->argument_count++] = result_slot(self, ARGUMENT(i, TENSOR), ARGUMENT(i, SIZE));
    for (size_t i = 0; i < code_inputs; i++)
        if ((uint64_t)ARGUMENT(i, PARTNER) < argument_count) self->slots[i].partner = self->arguments[ARGUMENT(i, PARTNER)];

    for (size_t i = 0; i < copy_count; i++) {
        const int64_t source = COPY(i, SOURCE), size = COPY(i, COPY_SIZE);
        copy next = {result_slot(self, COPY(i, DESTINATION), size), NONE};
        if (source < 0) next.constant = network_blob(file, ~source);
        else self->slots[next.source = code_inputs + i] = (slot){source, NONE, NONE, .size = size};
        for (size_t j = code_inputs; source >= 0 && j < argument_count; j++) /* the source may be a result */
            if (ARGUMENT(j, TENSOR) == source) next.source = self->arguments[j], self->slots[code_inputs + i].tensor = NONE;
        self->copies[self->copy_count++] = next;
    }
    return true;
}
