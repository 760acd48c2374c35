#define _GNU_SOURCE
#include "partition.h"

#include <stdlib.h>

#include "formulas.h"
#include "tensors.h"

void partition_add(partition *self, variant *added) {
    variant **link = &self->variants;
    while (*link && added->fit.argument_count) link = &(*link)->next;
    added->next = *link;
    *link = added;
}

bool partition_add_from_file(partition *self, span records, const network *file, problem *why) {
    while (records.size) {
        variant *next = variant_read_from_file(take(&records), file, why);
        if (!next) return false;
        partition_add(self, next);
    }
    return true;
}

void partition_drop(partition *self, variant *dropped) {
    variant **link = &self->variants;
    while (*link != dropped) link = &(*link)->next;
    *link = dropped->next;
    if (self->current == dropped) self->current = NULL;
    variant_free(dropped);
}

void partition_free(partition *self) {
    while (self->variants) partition_drop(self, self->variants);
}

/* Compares the inputs' extents and values with a variant's, and collects the open ones as its formulas' arguments. */
typedef struct {
    fit *fit;
    size_t position, argument_count;
} comparison;

static bool accepts(comparison *self, int64_t number, int64_t expected) {
    const int64_t argument = integer(self->fit->places, self->position++);
    if (argument == NONE) return number == expected;
    if (argument == (int64_t)self->argument_count) self->fit->work[self->argument_count++] = number;
    return self->fit->work[argument] == number;
}

/* An expected value is given either as integers, which may be open, or as raw bytes. */
static bool accepts_value(comparison *self, const tflite_tensor *tensor, span value) {
    const span numbers = take(&value), bytes = take(&value);
    if (tensor->bytes && !tensor->data) return false;
    if (!numbers.size) return tensor->bytes == bytes.size && (!bytes.size || !memcmp(tensor->data, bytes.start, bytes.size));
    const bool is_wide = tensor->type == INT64_TYPE;
    bool ok = tensor->bytes == integer_count(numbers) * (is_wide ? 8 : 4);
    for (size_t i = 0; ok && i < integer_count(numbers); i++)
        ok = accepts(self, is_wide ? ((int64_t *)tensor->data)[i] : ((int32_t *)tensor->data)[i], integer(numbers, i));
    return ok;
}

static bool accepts_inputs(const partition *self, fit *candidate) {
    comparison state = {candidate};
    span shapes = candidate->shapes, values = candidate->values;
    for (size_t i = 0; i < integer_count(self->shaped); i++) {
        const tflite_tensor *tensor = tensor_at(self->context, integer(self->shaped, i));
        const span shape = take(&shapes);
        if (!tensor || integer_count(shape) != (size_t)(tensor->dims ? tensor->dims->size : 0)) return false;
        for (size_t axis = 0; axis < integer_count(shape); axis++)
            if (!accepts(&state, tensor->dims->data[axis], integer(shape, axis))) return false;
    }
    for (size_t i = 0; i < integer_count(self->valued); i++) {
        const tflite_tensor *tensor = tensor_at(self->context, integer(self->valued, i));
        if (!tensor || !accepts_value(&state, tensor, take(&values))) return false;
    }
    return state.argument_count == candidate->argument_count;
}

static bool suits(const partition *self, fit *candidate) {
    const size_t count = candidate->argument_count;
    if (!accepts_inputs(self, candidate)) return false;
    if (candidate->is_sized && !memcmp(candidate->work, candidate->sized_for, 8 * count)) return true;
    const span formulas = candidate->formulas;
    if (!multidelegate_evaluate(formulas.start, formulas.size, candidate->work, count, candidate->results)) return false;
    memcpy(candidate->sized_for, candidate->work, 8 * count);
    candidate->is_sized = false;
    return true;
}

/* Writes a slot's shape for the current sizes, and returns its rank. */
static size_t present_shape(const variant *self, const slot *which, int64_t shape[MOST_AXES]) {
    size_t axis = 0;
    for (; axis < integer_count(which->extents) && axis < MOST_AXES; axis++) {
        const int64_t extent = integer(which->extents, axis);
        shape[axis] = extent < 0 && (size_t)~extent < self->fit.result_count ? self->fit.results[~extent] : extent;
    }
    return axis;
}

static bool apply_sizes(variant *self, problem *why) {
    for (slot *each = self->slots; each < self->slots + self->slot_count; each++) {
        int64_t shape[MOST_AXES];
        if (!each->element_size) continue;
        each->size = each->element_size;
        for (size_t axis = present_shape(self, each, shape); axis--;)
            if (__builtin_mul_overflow(each->size, shape[axis], &each->size) || each->size < 0) return DAMAGED(why);
        each->found = NULL; /* so that `decide_staging` runs again */
    }
    const bool has_holes = self->fit.argument_count && self->entry.resize;
    self->fit.is_sized = !has_holes || self->entry.resize(self->entry.context, self->fit.results, self->fit.result_count);
    return self->fit.is_sized || FAIL(why, "out of memory");
}

bool partition_select(partition *self, problem *why) {
    variant *last = self->current, *chosen;
    const bool stays = last && last->fit.is_sized && accepts_inputs(self, &last->fit) &&
                       !memcmp(last->fit.work, last->fit.sized_for, 8 * last->fit.argument_count);
    if (stays) return true;
    for (chosen = self->variants; chosen && !suits(self, &chosen->fit);) chosen = chosen->next;
    /* Unload the previous variant if its shapes are fixed, since a file may have many such variants. */
    if (last && last != chosen && !last->fit.argument_count) variant_unload(last);
    self->current = NULL;
    if (chosen && !(variant_load(chosen, self->team, why) && (chosen->fit.is_sized || apply_sizes(chosen, why))))
        return false;
    self->current = chosen;
    return true;
}

void partition_describe_inputs(const partition *self, problem *why) {
    enum { ROOM = 400 };
    int length = sprintf(why->text, "it has no code for inputs of the shape");
    for (size_t i = 0; i < integer_count(self->shaped) && length < ROOM; i++) {
        const tflite_tensor *tensor = tensor_at(self->context, integer(self->shaped, i));
        length += sprintf(why->text + length, " [");
        for (int axis = 0; tensor && tensor->dims && axis < tensor->dims->size && length < ROOM; axis++)
            length += sprintf(why->text + length, axis ? ",%d" : "%d", tensor->dims->data[axis]);
        length += sprintf(why->text + length, "]");
    }
    sprintf(why->text + length, "; see --shape of `delegate compile`");
}

bool partition_resize_outputs(const partition *self, problem *why) {
    const variant *chosen = self->current;
    for (size_t i = chosen->input_count; i < chosen->input_count + chosen->resized_count; i++) {
        int64_t shape[MOST_AXES];
        const slot *result = &chosen->slots[i];
        const size_t rank = present_shape(chosen, result, shape);
        if (result->length == NONE && !resize_tensor(self->context, result->tensor, shape, rank, why)) return false;
    }
    return true;
}

/* An input may share memory with a result: a variable always does, and a user may pass one buffer for both. The code
   then gets a copy of the input, unless it can update that result in place (the result is the input's partner). */
static void decide_staging(variant *self) {
    for (slot *input = self->slots; input < self->slots + self->input_count; input++) {
        const int64_t partner = self->runs_in_python ? NONE : input->partner;
        input->is_staged = false;
        for (size_t i = self->input_count; input->found && input->size && i < self->slot_count; i++)
            input->is_staged |= self->slots[i].found == input->found && (int64_t)i != partner;
    }
}

static bool provide_own_memory(slot *self) {
    if (self->own && self->own_size >= self->size) return true;
    free(self->own);
    self->own = NULL;
    self->own_size = self->size;
    return !posix_memalign(&self->own, 64, self->size + sizeof(int32_t));
}

bool partition_find_tensors(const partition *self, problem *why) {
    variant *chosen = self->current;
    bool have_moved = false;
    for (slot *each = chosen->slots; each < chosen->slots + chosen->slot_count; each++) {
        if (each->tensor == NONE || each->length != NONE) continue;
        tflite_tensor *tensor = tensor_at(self->context, each->tensor);
        if (!tensor || tensor->bytes != (size_t)each->size || (each->size && !tensor->data))
            return FAIL(why, "tensor %ld does not have the size for which the model was prepared", each->tensor);
        void *found = each->size ? tensor->data : each; /* an empty tensor need not have memory */
        have_moved |= found != each->found;
        each->found = found;
    }
    if (have_moved) decide_staging(chosen);
    for (size_t i = 0; i < chosen->slot_count; i++) {
        slot *each = &chosen->slots[i];
        const bool is_own = !each->found || each->is_staged;
        if (is_own && !provide_own_memory(each)) return FAIL(why, "out of memory");
        if (each->found && each->is_staged) memcpy(each->own, each->found, each->size);
        chosen->addresses[i] = is_own ? each->own : each->found;
    }
    return true;
}

int32_t partition_execute(const partition *self) {
    variant *chosen = self->current;
    for (size_t i = 0; i < chosen->argument_count; i++)
        chosen->argument_addresses[i] = chosen->addresses[chosen->arguments[i]];
    const int32_t status = chosen->entry.run ? chosen->entry.run(chosen->entry.context, chosen->argument_addresses) : 0;
    for (const copy *each = chosen->copies; !status && each < chosen->copies + chosen->copy_count; each++) {
        span source = each->constant;
        if (each->source != NONE) source = (span){chosen->addresses[each->source], chosen->slots[each->source].size};
        if (source.size && source.size == (size_t)chosen->slots[each->destination].size)
            memmove(chosen->addresses[each->destination], source.start, source.size);
    }
    return status;
}

bool partition_deliver_rows(const partition *self, problem *why) {
    const variant *chosen = self->current;
    for (size_t i = chosen->input_count; i < chosen->input_count + chosen->resized_count; i++) {
        const slot *result = &chosen->slots[i];
        if (result->length == NONE) continue;
        int64_t shape[MOST_AXES];
        const size_t rank = present_shape(chosen, result, shape);
        const uint32_t rows = *(const uint32_t *)chosen->addresses[result->length];
        if (rows < shape[0]) shape[0] = rows;
        if (!resize_tensor(self->context, result->tensor, shape, rank, why)) return false;
        const tflite_tensor *tensor = tensor_at(self->context, result->tensor);
        if (tensor->bytes > (size_t)result->size || (tensor->bytes && !tensor->data)) return FAIL(why, "out of memory");
        if (tensor->bytes) memcpy(tensor->data, chosen->addresses[i], tensor->bytes);
    }
    return true;
}
