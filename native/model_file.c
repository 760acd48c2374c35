#include "model_file.h"

#include "system.h"

/* Field numbers and union tags from TFLite's schema. */
enum { CODES = 1, SUBGRAPHS = 2 };
enum { TENSORS = 0, INPUTS = 1, OUTPUTS = 2, OPERATORS = 3 };
enum { CODE_INDEX = 0, CUSTOM_OPTIONS = 5, OPTIONS_TYPE = 11, OPTIONS = 12 };
enum { TENSOR_NAME = 3, VERSION = 2, COMPOSITE_NAME = 0, COMPOSITE_OPTIONS = 21 };
enum { FIRST_OPTIONS_TYPE = 3, FIRST_OPTIONS = 4, FULLY_CONNECTED_OPTIONS = 8, QUANT_SPEC = 5 };

/* What looks like the start of a model may be weights, so no offset is trusted. In the functions below, NULL means
   either that a field is absent or that it lies outside readable memory. */

static const uint8_t *checked(model_file *self, const uint8_t *base, int64_t offset, uint64_t size) {
    uintptr_t address = (uintptr_t)base + offset;
    if (!base || address < (uintptr_t)self->start) return NULL;
    while ((uintptr_t)self->end < address + size) {
        if (!is_readable(self->end)) return NULL;
        self->end += LEAST_PAGE_BYTES - (uintptr_t)self->end % LEAST_PAGE_BYTES;
    }
    return (const uint8_t *)address;
}

static uint32_t number_at(model_file *self, const uint8_t *base, int64_t offset, size_t size) {
    uint32_t value = 0;
    const uint8_t *address = checked(self, base, offset, size);
    if (address) memcpy(&value, address, size);
    return value;
}

static uint32_t word(model_file *self, const uint8_t *address) { return number_at(self, address, 0, 4); }

static const uint8_t *follow(model_file *self, const uint8_t *address) {
    return checked(self, address, word(self, address), 4);
}

static uint32_t length(model_file *self, const uint8_t *vector) {
    return checked(self, vector, 4, 4 * (uint64_t)word(self, vector)) ? word(self, vector) : 0;
}

static const uint8_t *element(model_file *self, const uint8_t *vector, uint32_t index) {
    return index < length(self, vector) ? follow(self, vector + 4 + 4 * (size_t)index) : NULL;
}

/* A table begins with the offset of its vtable, which holds its own size, the table's size, and each field's offset. */
static const uint8_t *field(model_file *self, const uint8_t *table, uint32_t number) {
    const uint8_t *offsets = checked(self, table, -(int64_t)(int32_t)word(self, table), 2);
    uint32_t entry = 4 + 2 * number;
    uint32_t offset = entry < number_at(self, offsets, 0, 2) ? number_at(self, offsets, entry, 2) : 0;
    return offset ? checked(self, table, offset, 1) : NULL;
}

static const uint8_t *child(model_file *self, const uint8_t *table, uint32_t number) {
    return follow(self, field(self, table, number));
}

static const uint8_t *vector_of(model_file *self, uint32_t number, uint32_t which) {
    return child(self, element(self, self->subgraphs, number), which);
}

/* Offsets point forwards, so a vector that leads to the anchor lies before it, and each of its elements takes up a
   separate word. That bounds the work that a false start can cause. */
typedef struct {
    const uint8_t *target; /* the length word in front of the anchor */
    size_t words_left;
} search;

static uint32_t length_to_search(model_file *self, const uint8_t *vector, search *state) {
    const uint32_t count = vector && vector < state->target ? word(self, vector) : 0;
    if (count > state->words_left) return 0;
    state->words_left -= count;
    return count;
}

static bool subgraph_has(model_file *self, uint32_t number, search *state) {
    const uint8_t *operators = vector_of(self, number, OPERATORS), *tensors = vector_of(self, number, TENSORS);
    for (uint32_t index = length_to_search(self, tensors, state); index--;)
        if (child(self, element(self, tensors, index), TENSOR_NAME) == state->target) return true;
    for (uint32_t index = length_to_search(self, operators, state); index--;) {
        const uint8_t *operator = element(self, operators, index);
        bool is_composite = number_at(self, field(self, operator, OPTIONS_TYPE), 0, 1) == COMPOSITE_OPTIONS;
        if (is_composite && child(self, child(self, operator, OPTIONS), COMPOSITE_NAME) == state->target) return true;
        if (child(self, operator, CUSTOM_OPTIONS) == state->target) return true;
    }
    return false;
}

/* Weights can contain another model, so a candidate start is accepted only if it leads to the anchor. */
static bool starts_model(model_file *self, const uint8_t *anchor, uint32_t number) {
    search state = {anchor - 4, (anchor - self->start) / 4};
    const uint8_t *root = follow(self, self->start);
    self->subgraphs = child(self, root, SUBGRAPHS);
    self->codes = child(self, root, CODES);
    self->count = length_to_search(self, self->subgraphs, &state);
    for (uint32_t step = 0; step < self->count; step++)
        if (subgraph_has(self, (number + step) % self->count, &state)) return true;
    return false;
}

/* A model begins with the offset of its root table and "TFL3". An anchor is a multiple of 4 bytes from that start. */
model_file model_file_around(const void *anchor, uint32_t number) {
    model_file self = {.start = anchor, .end = anchor};
    while (anchor) {
        const uint8_t *lowest = self.start - 4;
        lowest -= (uintptr_t)lowest % LEAST_PAGE_BYTES;
        if (!is_readable(lowest)) break;
        while (self.start - 4 >= lowest) {
            self.start -= 4;
            bool has_identifier = self.start + 8 <= (const uint8_t *)anchor && !memcmp(self.start + 4, "TFL3", 4);
            if (has_identifier && starts_model(&self, anchor, number)) return self;
        }
    }
    return (model_file){0};
}

static file_vector integers(model_file *self, const uint8_t *vector) {
    return (file_vector){vector ? vector + 4 : NULL, length(self, vector)};
}

outline multidelegate_outline(model_file *self, uint32_t number) {
    return (outline){integers(self, vector_of(self, number, INPUTS)), integers(self, vector_of(self, number, OUTPUTS)),
                     length(self, vector_of(self, number, OPERATORS))};
}

int multidelegate_op_version(model_file *self, uint32_t number, uint32_t index) {
    const uint8_t *operator = element(self, vector_of(self, number, OPERATORS), index);
    if (!operator) return 0;
    const uint8_t *code = element(self, self->codes, word(self, field(self, operator, CODE_INDEX)));
    const uint8_t *version = field(self, code, VERSION);
    return version ? (int)word(self, version) : 1;
}

file_vector multidelegate_quant_spec(model_file *self, uint32_t number, uint32_t index) {
    const uint8_t *operator = element(self, vector_of(self, number, OPERATORS), index);
    if (number_at(self, field(self, operator, FIRST_OPTIONS_TYPE), 0, 1) != FULLY_CONNECTED_OPTIONS)
        return (file_vector){0};
    const uint8_t *vector = child(self, child(self, operator, FIRST_OPTIONS), QUANT_SPEC);
    const uint8_t *bytes = checked(self, vector, 4, word(self, vector));
    return (file_vector){bytes, bytes ? word(self, vector) : 0};
}
