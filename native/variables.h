/* The resource variables that the delegate keeps.

   Our code needs their addresses, which TFLite does not expose. So we keep a copy of each, shared by all the subgraphs
   of an interpreter. Values are sent to TFLite's own variables before its kernels use them, and fetched when our code
   next runs. Both directions use TFLite's kernels for READ_VARIABLE and ASSIGN_VARIABLE. */

#ifndef VARIABLES_H
#define VARIABLES_H

#include "tflite.h"

typedef struct variable_store variable_store;
typedef struct reused_handle reused_handle;

/* The variables of one subgraph. The tensor of each one's handle is reused to expose our copy of its value. */
typedef struct {
    tflite_context *context;
    variable_store *store; /* NULL if it keeps none */
    reused_handle *handles;
    size_t count;
    tflite_array *shapeless_reads; /* the results of READ_VARIABLE for which the model declares no axes */
} kept_variables;

/* For each variable, `fields` holds the fields of `KeptVariable` in delegate/tflite/host/context.py. Call it while the
   subgraph is offered, after its nodes have been replaced. `plan` is the plan from before that. */
bool variables_install(kept_variables *self, tflite_context *context, const tflite_array *plan, span fields, problem *why);

/* Restores the handles' tensors. The values last as long as the interpreter. */
void variables_uninstall(kept_variables *self);

/* Brings our copies up to date. Fails if TFLite's kernels have given a variable another shape or type. */
bool variables_fetch(const kept_variables *self);

/* Call this after our code has written to the variables. */
void variables_changed(const kept_variables *self);

/* TFLite's kernels for the subgraph's nodes may be prepared only between these two calls. To run them, also call
   `variables_send`. */
void variables_show_handles(const kept_variables *self);
void variables_show_values(const kept_variables *self);
bool variables_send(const kept_variables *self);

#endif
