/* Reads a subgraph's inputs and outputs from the model's flatbuffer. delegate/tflite/model_file.py says why and how. */

#ifndef MODEL_FILE_H
#define MODEL_FILE_H

#include "tflite.h"

typedef struct {
    const uint8_t *subgraphs;
    uint32_t count;
} model_file;

/* A vector of integers in the file, which need not be aligned as a `tflite_array` is. */
typedef struct {
    const uint8_t *start;
    uint32_t count;
} file_vector;

typedef struct {
    file_vector inputs, outputs;
    uint32_t node_count;
} outline;

/* From the name of a composite or a tensor that is most likely in subgraph `number`. */
model_file model_file_around(const char *name, uint32_t number);

/* `number` must be below the model's count. */
outline model_file_outline(model_file model, uint32_t number);

#endif
