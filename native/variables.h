/* The resource variables that we keep.

   Our code needs their addresses, which the host does not tell. So we have a copy of each, which all the subgraphs of an
   interpreter share. Values go to the host's own variables before its kernels use those, and come back when our code
   next runs. Both ways lead through the host's kernels for READ_VARIABLE and ASSIGN_VARIABLE. */

#ifndef VARIABLES_H
#define VARIABLES_H

#include "tflite.h"

typedef struct variable_store variable_store;
typedef struct home home;

/* Those of one subgraph. The tensor of each one's handle, its home, shows our copy of its value. */
typedef struct {
    tflite_context *context;
    variable_store *store; /* NULL if it keeps none */
    home *homes;
    size_t count;
    tflite_array *shapeless_reads; /* the results of READ_VARIABLE for which the model declares no axes */
} kept_variables;

/* `fields` has those of `KeptVariable` in delegate/tflite/host/context.py for each. To be called while the subgraph is
   offered, once its nodes have been replaced. `plan` is the one from before. */
bool variables_install(kept_variables *self, tflite_context *context, const tflite_array *plan, span fields, problem *why);

/* Makes handles of the homes again. The values last as long as the interpreter. */
void variables_uninstall(kept_variables *self);

/* Brings our copies up to date. It fails while the host's kernels have given one another shape or type. */
bool variables_fetch(const kept_variables *self);

/* To be called when our code has written to them. */
void variables_changed(const kept_variables *self);

/* The host's kernels for the subgraph's nodes may be called between these two, and run if the values were sent. */
void variables_show_handles(const kept_variables *self);
void variables_show_values(const kept_variables *self);
bool variables_send(const kept_variables *self);

#endif
