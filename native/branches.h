/* Mends the host's IF.

   While both branches have static results of one shape, it lends them the memory of its own outputs. Once the shapes
   differ, it stops lending but leaves the old addresses in place, and the branches write into freed memory. With us, an IF
   meets other shapes than it would alone: we know more of them ahead, and one that is handed back sees only some. */

#ifndef BRANCHES_H
#define BRANCHES_H

#include "tflite.h"

/* Has each IF of the plan take its memory back after each run. To be called while the subgraph is offered. */
bool mend_branches(tflite_context *context, const tflite_array *plan);

#endif
