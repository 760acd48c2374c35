/* Reads from the model's flatbuffer what TFLite does not tell a delegate: a subgraph's inputs and outputs in order, the
   version of a custom op, and a quant_spec.

   TFLite does not expose the flatbuffer either, but names and custom options point into it. So we search backwards from
   one of those, the anchor, for the model's start. */

#ifndef MODEL_FILE_H
#define MODEL_FILE_H

#include "tflite.h"

typedef struct {
    const uint8_t *start, *end; /* the range that is known to be readable */
    const uint8_t *subgraphs, *codes;
    uint32_t count; /* the number of subgraphs; 0 if the model was not found */
} model_file;

/* A vector of integers or bytes in the file, which need not be aligned as a `tflite_array` is. */
typedef struct {
    const uint8_t *start;
    uint32_t count;
} file_vector;

/* A subgraph as it was before any delegate changed it. */
typedef struct {
    file_vector inputs, outputs;
    uint32_t node_count;
} outline;

/* Finds the model. `anchor` is the name of a tensor or a composite, or a custom op's options. Subgraph `number` is
   searched for it first. */
model_file model_file_around(const void *anchor, uint32_t number);

EXPORT outline multidelegate_outline(model_file *model, uint32_t number);

/* The version of a node's op, or 0 if the model lacks that node. */
EXPORT int multidelegate_op_version(model_file *model, uint32_t number, uint32_t index);

/* The bytes of a FULLY_CONNECTED's quant_spec, which are empty if it has none. */
EXPORT file_vector multidelegate_quant_spec(model_file *model, uint32_t number, uint32_t index);

#endif
