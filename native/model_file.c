#include "model_file.h"

#include <string.h>

enum { FURTHEST_ROOT = 4096, COMPOSITE_OPTIONS = 21 };
enum { SUBGRAPHS = 2, INPUTS = 1, OUTPUTS = 2, OPERATORS = 3, OPTIONS_TYPE = 11, OPTIONS = 12, NAME = 0 };
enum { TENSORS = 0, TENSOR_NAME = 3 };

/* Each of these takes NULL for something that the model leaves out. */

static uint32_t word(const uint8_t *address) {
    uint32_t value = 0;
    if (address) memcpy(&value, address, sizeof value);
    return value;
}

static const uint8_t *follow(const uint8_t *address) { return address ? address + word(address) : NULL; }

static const uint8_t *element(const uint8_t *vector, size_t index) { return follow(vector + 4 + 4 * index); }

static const uint8_t *field(const uint8_t *table, int number) {
    if (!table) return NULL;
    const uint8_t *offsets = table - (int32_t)word(table), *entry = offsets + 4 + 2 * number;
    if (entry >= offsets + (offsets[0] | offsets[1] << 8)) return NULL;
    int offset = entry[0] | entry[1] << 8;
    return offset ? table + offset : NULL;
}

static const uint8_t *vector_of(model_file model, uint32_t number, int which) {
    return follow(field(element(model.subgraphs, number), which));
}

static bool has_name(model_file model, const uint8_t *name, uint32_t first) {
    for (uint32_t step = 0; step < model.count; step++) {
        const uint8_t *operators = vector_of(model, (first + step) % model.count, OPERATORS);
        for (uint32_t index = 0; index < word(operators); index++) {
            const uint8_t *operator = element(operators, index), *kind = field(operator, OPTIONS_TYPE);
            if (kind && *kind == COMPOSITE_OPTIONS && follow(field(follow(field(operator, OPTIONS)), NAME)) == name - 4)
                return true;
        }
        const uint8_t *tensors = vector_of(model, (first + step) % model.count, TENSORS);
        for (uint32_t index = 0; index < word(tensors); index++)
            if (follow(field(element(tensors, index), TENSOR_NAME)) == name - 4) return true;
    }
    return false;
}

model_file model_file_around(const char *name, uint32_t number) {
    const uint8_t *end = (const uint8_t *)name;
    for (const uint8_t *start = end - 8;; start -= 4) {
        if (memcmp(start + 4, "TFL3", 4)) continue;
        uint32_t root = word(start);
        if (root < 8 || root >= FURTHEST_ROOT || root >= end - start) continue;
        const uint8_t *subgraphs = follow(field(start + root, SUBGRAPHS));
        model_file model = {subgraphs, word(subgraphs)};
        if (has_name(model, end, number)) return model;
    }
}

static file_vector integers(const uint8_t *vector) { return (file_vector){vector ? vector + 4 : NULL, word(vector)}; }

outline model_file_outline(model_file model, uint32_t number) {
    return (outline){integers(vector_of(model, number, INPUTS)), integers(vector_of(model, number, OUTPUTS)),
                     word(vector_of(model, number, OPERATORS))};
}
