/* Evaluates the `Formulas` of delegate/sizes/formulas.py. They say whether code with open sizes can run on some inputs,
   and compute the numbers that it then needs. */

#ifndef FORMULAS_H
#define FORMULAS_H

#include "records.h"

/* How many values the formulas have besides their arguments, and how many results. */
size_t formulas_value_count(span formulas);
size_t formulas_result_count(span formulas);

/* `values` starts with the arguments, and has room for the other values. Returns false if a condition fails. */
EXPORT bool multidelegate_evaluate(const uint8_t *formulas, size_t size, int64_t *values, size_t argument_count,
                                   int64_t *results);

#endif
