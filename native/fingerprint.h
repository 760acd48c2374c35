/* Hashes a subgraph as the host holds it, for the keys of the cache and of cached networks. No node is imported for that.
   Each piece is hashed with XXH64, and the hash so far is the seed. */

#ifndef FINGERPRINT_H
#define FINGERPRINT_H

#include "model_file.h"

/* Bytes of the model's file that were hashed. Another program may write into that file while we have it open. */
typedef struct {
    const void *start;
    uint64_t size, seed, hash;
    int64_t tensor; /* the one of the described subgraph that they belong to, or -1 */
} hashed_bytes;

/* `Fingerprint` of delegate/tflite/host/fingerprint.py says what these mean. */
typedef struct {
    uint64_t computation, details;
    tflite_array *outputs;
    model_file model;
    bool is_found_by_name;
    hashed_bytes *hashed;
    size_t hashed_count;
} description;

/* To be called while the host offers the subgraph. `extents` is the table of delegate/tflite/host/option_layouts.py.
   It fails if a node overwrites a tensor, or without memory. The result must be freed even then. */
EXPORT bool multidelegate_describe(tflite_context *context, int number, const uint8_t *extents, size_t extents_size,
                                   description *result);
EXPORT void multidelegate_free_description(description *self);

EXPORT bool multidelegate_are_unchanged(const hashed_bytes *hashed, size_t count);

#endif
