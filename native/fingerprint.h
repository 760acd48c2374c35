/* Hashes a subgraph. delegate/tflite/fingerprint.py defines the numbers, and says what each one covers. */

#ifndef FINGERPRINT_H
#define FINGERPRINT_H

#include "tflite.h"

typedef struct {
    uint64_t computation, details;
    tflite_array *outputs; /* for the caller to free */
} description;

/* To be called while the host offers the subgraph. `extents` is the table of delegate/tflite/option_extents.py.
   It fails if a node overwrites a tensor, or without memory. */
EXPORT int multidelegate_describe(tflite_context *context, int number, const uint8_t *extents, int extents_size,
                                  description *result);

#endif
