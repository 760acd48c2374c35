/* A partition with its variants: it picks the one for the present inputs, sizes the outputs, and runs it.
   The tensors are those of an interpreter, or of `model.c`, which has none. */

#ifndef PARTITION_H
#define PARTITION_H

#include "tflite.h"
#include "variant.h"

typedef struct {
    tflite_context *context;
    team *team;
    span shaped, valued; /* the inputs whose shapes decide the variant, and those whose values do too */
    variant *variants;   /* a list, in which those for a range of inputs come last */
    variant *current;
} partition;

/* Takes it over. */
void partition_add(partition *self, variant *added);
bool partition_add_from_file(partition *self, span records, const network *file, problem *why);
void partition_drop(partition *self, variant *dropped);
void partition_free(partition *self);

/* Makes `current` the variant for the present inputs, or NULL if there is none. It fails if that cannot be loaded. */
bool partition_select(partition *self, problem *why);

/* Says that there is no code for the present inputs. */
void partition_describe_inputs(const partition *self, problem *why);

/* The steps of a run of the current variant. Outputs of which only some rows count are resized by the last. */
bool partition_resize_outputs(const partition *self, problem *why);
bool partition_find_tensors(const partition *self, problem *why);
int32_t partition_execute(const partition *self);
bool partition_deliver_rows(const partition *self, problem *why);

#endif
