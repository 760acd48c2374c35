/* A partition with its variants: picks the variant for the current inputs, sizes the outputs, and runs it. The tensors
   belong to an interpreter, or to `model.c` if there is none. */

#ifndef PARTITION_H
#define PARTITION_H

#include "tflite.h"
#include "variant.h"

typedef struct {
    tflite_context *context;
    team *team;
    span shaped, valued; /* the inputs whose shapes select the variant, and those whose values do too */
    variant *variants;   /* a linked list, with the variants that have open sizes last */
    variant *current;
} partition;

/* The partition takes ownership of the variant. */
void partition_add(partition *self, variant *added);
bool partition_add_from_file(partition *self, span records, const network *file, problem *why);
void partition_drop(partition *self, variant *dropped);
void partition_free(partition *self);

/* Sets `current` to the variant for the current inputs, or to NULL if there is none. Fails if it cannot be loaded. */
bool partition_select(partition *self, problem *why);

/* Writes the message that there is no code for the current input shapes. */
void partition_describe_inputs(const partition *self, problem *why);

/* The steps of a run of the current variant, in order. The last one resizes outputs whose row count depends on the
   data. */
bool partition_resize_outputs(const partition *self, problem *why);
bool partition_find_tensors(const partition *self, problem *why);
int32_t partition_execute(const partition *self);
bool partition_deliver_rows(const partition *self, problem *why);

#endif
