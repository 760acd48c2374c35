#define _GNU_SOURCE
#include "variant.h"

#include <stdlib.h>

enum { INPUTS, RESULTS, RESIZED };
enum { TENSOR, SIZE, LENGTH, PARTNER, FIRST_EXTENT };

bool variant_allocate(variant *self, size_t most, problem *why) {
    self->slots = calloc(most + 1, sizeof(slot));
    self->addresses = calloc(most + 1, sizeof(void *));
    self->arguments = calloc(most + 1, sizeof(int64_t));
    self->argument_addresses = calloc(most + 1, sizeof(void *));
    self->copies = calloc(most + 1, sizeof(copy));
    return (self->slots && self->addresses && self->arguments && self->argument_addresses && self->copies) ||
           FAIL(why, "out of memory");
}

static bool is_slot(const variant *self, int64_t index) { return (uint64_t)index < self->slot_count; }

static bool read_slots(variant *self, span rows, size_t count) {
    for (; self->slot_count < count; self->slot_count++) {
        const span row = take(&rows);
        if (integer_count(row) < FIRST_EXTENT || integer(row, SIZE) < 0) return false;
        const span shape = {row.start + 8 * FIRST_EXTENT, row.size - 8 * FIRST_EXTENT};
        self->slots[self->slot_count] =
            (slot){integer(row, TENSOR), integer(row, SIZE), integer(row, LENGTH), integer(row, PARTNER), shape};
    }
    for (const slot *each = self->slots; each < self->slots + count; each++)
        if (each->length != NONE && !(is_slot(self, each->length) && self->slots[each->length].size == 4)) return false;
    return true;
}

static bool read_arguments(variant *self, span call) {
    for (int side = 0; side < 2; side++) {
        const span indices = take(&call);
        for (size_t i = 0; i < integer_count(indices); i++) {
            if (!is_slot(self, integer(indices, i)) || self->argument_count == self->slot_count) return false;
            self->arguments[self->argument_count++] = integer(indices, i);
        }
    }
    return true;
}

/* A negative source is ~(the position of a constant). */
static bool read_copies(variant *self, span pairs, const span *constants, size_t constant_count) {
    for (size_t i = 0; i < integer_count(pairs); i += 2) {
        copy next = {integer(pairs, i), integer(pairs, i + 1)};
        if ((uint64_t)~next.source < constant_count) next.constant = constants[~next.source], next.source = NONE;
        else if (!is_slot(self, next.source)) return false;
        const int64_t size = next.source == NONE ? (int64_t)next.constant.size : self->slots[next.source].size;
        if (!is_slot(self, next.destination) || self->slots[next.destination].size != size) return false;
        if (self->copy_count == self->slot_count) return false;
        self->copies[self->copy_count++] = next;
    }
    return true;
}

/* Several calls, with the slots between them, are for Python to run. */
bool variant_read(variant *self, span record, const span *constants, size_t constant_count, problem *why) {
    *self = (variant){0};
    self->input_tensors = take(&record);
    self->input_shapes = take(&record);
    span counts = take(&record), rows = take(&record), calls = take(&record), copies = take(&record);
    const uint64_t inputs = integer(counts, INPUTS), results = integer(counts, RESULTS), known = field_count(rows);
    self->input_count = inputs;
    self->resized_count = integer(counts, RESIZED);
    if (inputs > known || results > known - inputs || self->resized_count > results) return DAMAGED(why);
    if (!variant_allocate(self, inputs + results, why)) return false;
    const bool is_for_python = field_count(calls) > 1 || inputs + results < known;
    return (read_slots(self, rows, inputs + results) &&
            (is_for_python ||
             (read_arguments(self, take(&calls)) && read_copies(self, copies, constants, constant_count)))) ||
           DAMAGED(why);
}

static span *blobs_named(const network *file, span names) {
    span *blobs = calloc(field_count(names) + 1, sizeof(span));
    for (span *next = blobs; blobs && names.size; next++) *next = network_blob_named(file, take(&names));
    return blobs;
}

bool variant_read_from_file(variant *self, span record, span input_tensors, const network *file, problem *why) {
    *self = (variant){0};
    if (file->version == 2) return variant_read_version_2(self, record, input_tensors, file, why);
    span rest = record;
    for (int read_by_variant_read = 0; read_by_variant_read < 6; read_by_variant_read++) take(&rest);
    span constant_names = take(&rest), of_each_call = take(&rest), blob_names = take(&of_each_call);
    span *constants = blobs_named(file, constant_names);
    bool ok = constants ? variant_read(self, record, constants, field_count(constant_names), why)
                        : FAIL(why, "out of memory");
    free(constants);
    if (ok && !(self->blobs = blobs_named(file, blob_names))) return FAIL(why, "out of memory");
    self->blob_count = ok ? field_count(blob_names) : 0;
    return ok;
}

bool variant_load(variant *self, team *helpers, problem *why) {
    if (!self->blob_count) return true;
    self->context = self->executable = multidelegate_load(self->blobs, self->blob_count, helpers, why);
    self->entry = multidelegate_execute;
    return self->executable;
}

void variant_free(variant *self) {
    multidelegate_unload(self->executable);
    for (size_t i = 0; i < self->slot_count; i++) free(self->slots[i].own);
    free(self->slots);
    free(self->addresses);
    free(self->arguments);
    free(self->argument_addresses);
    free(self->copies);
    free(self->blobs);
    *self = (variant){0};
}

/* An input may be the same memory as a result: a variable always is, and a user may give one buffer for both. The code
   then gets a copy of the input, unless that result is its partner. */
static void decide_staging(variant *self) {
    for (slot *input = self->slots; input < self->slots + self->input_count; input++) {
        input->is_staged = false;
        for (size_t i = self->input_count; input->found && input->size && i < self->slot_count; i++)
            input->is_staged |= self->slots[i].found == input->found && (int64_t)i != input->partner;
    }
}

bool variant_find_tensors(variant *self, find_tensor find, void *host, problem *why) {
    bool have_moved = false;
    for (slot *each = self->slots; each < self->slots + self->slot_count; each++) {
        if (each->tensor == NONE || each->length != NONE) continue;
        void *found = find(host, each->tensor, each->size);
        if (!found) return FAIL(why, "tensor %ld does not have the size for which the model was prepared", each->tensor);
        have_moved |= found != each->found;
        each->found = found;
    }
    if (have_moved) decide_staging(self);
    for (size_t i = 0; i < self->slot_count; i++) {
        slot *each = &self->slots[i];
        const bool is_own = !each->found || each->is_staged;
        if (is_own && !each->own && posix_memalign(&each->own, 64, each->size + 1)) return FAIL(why, "out of memory");
        if (each->is_staged) memcpy(each->own, each->found, each->size);
        self->addresses[i] = is_own ? each->own : each->found;
    }
    return true;
}

int32_t variant_execute(variant *self) {
    for (size_t i = 0; i < self->argument_count; i++) self->argument_addresses[i] = self->addresses[self->arguments[i]];
    const int32_t status = self->entry ? self->entry(self->context, self->argument_addresses) : 0;
    for (const copy *each = self->copies; !status && each < self->copies + self->copy_count; each++) {
        const void *source = each->source == NONE ? each->constant.start : self->addresses[each->source];
        const size_t size = self->slots[each->destination].size;
        if (size) memmove(self->addresses[each->destination], source, size);
    }
    return status;
}
