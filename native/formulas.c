#include "formulas.h"

#include <math.h>

enum { ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, GREATEST }; /* in the order of `OPERATIONS` */
enum { TO_FLOAT = GREATEST + 1, TO_INTEGER, FLOAT_LESS, FLOAT_ADD, FLOAT_MULTIPLY, FLOAT_DIVIDE, FLOOR, ROUND, SQRT };
enum { STEP_FIELDS = 3, RANGE_FIELDS = 3, EXCLUSION_FIELDS = 2 };

size_t formulas_value_count(span formulas) {
    const span constants = take(&formulas), steps = take(&formulas);
    return integer_count(constants) + integer_count(steps) / STEP_FIELDS;
}

size_t formulas_result_count(span formulas) {
    for (int before_the_results = 0; before_the_results < 4; before_the_results++) take(&formulas);
    return integer_count(take(&formulas));
}

typedef union {
    int32_t bits;
    float value;
} real;

static bool give_float(float value, int64_t *result) {
    *result = (real){.value = value}.bits;
    return isfinite(value);
}

/* Computes one step of a formula. Returns false if the result overflows or is not finite. */
static bool apply(int64_t operation, int64_t a, int64_t b, int64_t *result) {
    const float x = (real){(int32_t)a}.value, y = (real){(int32_t)b}.value;
    switch (operation) {
    case ADD: return !__builtin_add_overflow(a, b, result);
    case SUBTRACT: return !__builtin_sub_overflow(a, b, result);
    case MULTIPLY: return !__builtin_mul_overflow(a, b, result);
    case FLOOR_DIVIDE:
        if (a == INT64_MIN) return false;
        *result = b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; /* a condition of the formulas rejects b == 0 */
        return true;
    case GREATEST: *result = a > b ? a : b; return true;
    case TO_FLOAT: return give_float((float)a, result);
    case TO_INTEGER: return fabsf(x) < 0x1p31f && (*result = (int64_t)x, true);
    case FLOAT_LESS: *result = x < y; return true;
    case FLOAT_ADD: return give_float(x + y, result);
    case FLOAT_MULTIPLY: return give_float(x * y, result);
    case FLOAT_DIVIDE: return give_float(x / y, result);
    case FLOOR: return give_float(floorf(x), result);
    case ROUND: return give_float(rintf(x), result);
    case SQRT: return give_float(sqrtf(x), result);
    default: return false;
    }
}

bool multidelegate_evaluate(const uint8_t *start, size_t size, int64_t *values, size_t count, int64_t *results) {
    span formulas = {start, size};
    const span constants = take(&formulas), steps = take(&formulas), ranges = take(&formulas);
    const span exclusions = take(&formulas), wanted = take(&formulas);
    bool ok = true;
#define VALUE(field, index) ((uint64_t)integer(field, index) < count ? values[integer(field, index)] : (ok = false))
    for (size_t i = 0; i < integer_count(constants); i++) values[count++] = integer(constants, i);
    for (size_t i = 0; ok && i + STEP_FIELDS <= integer_count(steps); i += STEP_FIELDS, count++) {
        const int64_t a = VALUE(steps, i + 1), b = VALUE(steps, i + 2);
        ok &= apply(integer(steps, i), a, b, &values[count]);
    }
    for (size_t i = 0; ok && i < integer_count(ranges); i += RANGE_FIELDS) {
        const int64_t value = VALUE(ranges, i);
        ok &= integer(ranges, i + 1) <= value && value <= integer(ranges, i + 2);
    }
    for (size_t i = 0; ok && i < integer_count(exclusions); i += EXCLUSION_FIELDS) {
        const int64_t value = VALUE(exclusions, i);
        ok &= value != integer(exclusions, i + 1);
    }
    for (size_t i = 0; ok && i < integer_count(wanted); i++) results[i] = VALUE(wanted, i);
    return ok;
}
