#include "variant.h"

#include <stdlib.h>

#include "formulas.h"

enum { INPUTS, RESULTS, RESIZED, IS_HANDED_BACK };
enum { TENSOR, LENGTH, PARTNER, ELEMENT_SIZE, FIRST_EXTENT };
enum { FIELDS_FOR_A_RUN = 8 };

variant *variant_new(size_t most) {
    variant *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->slots = calloc(most + 1, sizeof(slot));
    self->addresses = calloc(most + 1, sizeof(void *));
    self->arguments = calloc(most + 1, sizeof(int64_t));
    self->argument_addresses = calloc(most + 1, sizeof(void *));
    self->copies = calloc(most + 1, sizeof(copy));
    if (self->slots && self->addresses && self->arguments && self->argument_addresses && self->copies) return self;
    variant_free(self);
    return NULL;
}

void variant_free(variant *self) {
    if (!self) return;
    variant_unload(self);
    free(self->fit.work);
    free(self->slots);
    free(self->addresses);
    free(self->arguments);
    free(self->argument_addresses);
    free(self->copies);
    free(self->blobs);
    free(self);
}

static bool is_slot(const variant *self, int64_t index) { return (uint64_t)index < self->slot_count; }

/* Arguments are numbered in the order in which they first appear. */
static bool read_fit(fit *self) {
    for (size_t i = 0; i < integer_count(self->places); i++) {
        const int64_t argument = integer(self->places, i);
        if (argument < NONE || argument > (int64_t)self->argument_count) return false;
        self->argument_count += argument == (int64_t)self->argument_count;
    }
    const size_t value_count = self->argument_count + formulas_value_count(self->formulas);
    self->result_count = formulas_result_count(self->formulas);
    if (!(self->work = calloc(value_count + self->result_count + self->argument_count + 1, 8))) return false;
    self->results = self->work + value_count;
    self->sized_for = self->results + self->result_count;
    return true;
}

static bool read_slots(variant *self, span rows, size_t count) {
    for (; self->slot_count < count; self->slot_count++) {
        const span row = take(&rows);
        if (integer_count(row) < FIRST_EXTENT || integer_count(row) > FIRST_EXTENT + MOST_AXES) return false;
        const span extents = {row.start + 8 * FIRST_EXTENT, row.size - 8 * FIRST_EXTENT};
        for (size_t axis = 0; axis < integer_count(extents); axis++)
            if (integer(extents, axis) < 0 && (size_t)~integer(extents, axis) >= self->fit.result_count) return false;
        self->slots[self->slot_count] =
            (slot){integer(row, TENSOR), integer(row, LENGTH), integer(row, PARTNER), integer(row, ELEMENT_SIZE), extents};
    }
    for (const slot *each = self->slots; each < self->slots + count; each++)
        if (each->length != NONE && (!is_slot(self, each->length) || !each->extents.size)) return false;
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
        if (!is_slot(self, next.destination) || self->copy_count == self->slot_count) return false;
        self->copies[self->copy_count++] = next;
    }
    return true;
}

static variant *checked(variant *self, bool is_whole, problem *why) {
    if (self && is_whole) return self;
    (void)(self ? DAMAGED(why) : FAIL(why, "out of memory"));
    variant_free(self);
    return NULL;
}

/* Reads a variant of at most one call. Python runs those that have several, and keeps the slots between them. */
variant *variant_read(span record, const span *constants, size_t constant_count, problem *why) {
    const span shapes = take(&record), values = take(&record), places = take(&record), formulas = take(&record);
    span counts = take(&record), rows = take(&record), calls = take(&record), copies = take(&record);
    const uint64_t inputs = integer(counts, INPUTS), results = integer(counts, RESULTS), known = field_count(rows);
    variant *self = variant_new(known);
    if (!self || inputs > known || results > known - inputs) return checked(self, false, why);
    self->fit = (fit){shapes, values, places, formulas};
    self->input_count = inputs;
    self->resized_count = integer(counts, RESIZED);
    self->is_handed_back = integer(counts, IS_HANDED_BACK);
    bool ok = self->resized_count <= results && read_fit(&self->fit) && read_slots(self, rows, inputs + results);
    if (ok && field_count(calls) <= 1 && inputs + results == known)
        ok = read_arguments(self, take(&calls)) && read_copies(self, copies, constants, constant_count);
    return checked(self, ok, why);
}

static span *blobs_named(const network *file, span names) {
    span *blobs = calloc(field_count(names) + 1, sizeof(span));
    for (span *next = blobs; blobs && names.size; next++) *next = network_blob_named(file, take(&names));
    return blobs;
}

variant *variant_read_from_file(span record, const network *file, problem *why) {
    variant *self = NULL;
    if (file->version == 2) {
        const bool is_whole = variant_read_version_2(&self, record, file);
        return checked(self, is_whole && read_fit(&self->fit), why);
    }
    span rest = record;
    for (int i = 0; i < FIELDS_FOR_A_RUN; i++) take(&rest);
    span constant_names = take(&rest), of_each_call = take(&rest), blob_names = take(&of_each_call);
    span *constants = blobs_named(file, constant_names);
    if (!constants) return checked(NULL, false, why);
    self = variant_read(record, constants, field_count(constant_names), why);
    free(constants);
    if (!self) return NULL;
    self->blob_count = field_count(blob_names);
    return checked(self, (self->blobs = blobs_named(file, blob_names)), why);
}

bool variant_load(variant *self, team *helpers, problem *why) {
    if (!self->blob_count || self->executable) return true;
    self->executable = multidelegate_load(self->blobs, self->blob_count, helpers, why);
    self->entry = (native_entry){multidelegate_execute, multidelegate_resize_executable, self->executable};
    self->fit.is_sized = false;
    return self->executable;
}

void variant_unload(variant *self) {
    multidelegate_unload(self->executable);
    self->executable = NULL;
    for (slot *each = self->slots; each < self->slots + self->slot_count; each++) {
        free(each->own);
        each->own = NULL;
    }
}
