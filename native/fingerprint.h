/* Hashes a subgraph as TFLite holds it, without importing its nodes, for the keys of the cache and of cached networks.
   Each piece is hashed with XXH64, seeded with the hash so far. */

#ifndef FINGERPRINT_H
#define FINGERPRINT_H

#include "model_file.h"

/* A range of the model file that was hashed. Another program may overwrite that file while we have it open. */
typedef struct {
    const void *start;
    uint64_t size, seed, hash;
    int64_t tensor; /* the index of the subgraph's tensor that these bytes belong to, or -1 */
} hashed_bytes;

/* The fields are explained in `Fingerprint`, in delegate/tflite/host/fingerprint.py. */
typedef struct {
    uint64_t computation, details;
    tflite_array *outputs;
    model_file model;
    bool is_found_by_name;
    hashed_bytes *hashed;
    size_t hashed_count;
} description;

/* Call this while TFLite offers the subgraph. `extents` is EXTENT_TABLE from delegate/tflite/host/option_layouts.py.
   Fails if a node overwrites a tensor, or if memory runs out. The result must be freed even then. */
EXPORT bool multidelegate_describe(tflite_context *context, int number, const uint8_t *extents, size_t extents_size,
                                   description *result);
EXPORT void multidelegate_free_description(description *self);

EXPORT bool multidelegate_are_unchanged(const hashed_bytes *hashed, size_t count);

#endif
