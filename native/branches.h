/* Works around a bug in TFLite's IF. While both branches have static results of one shape, IF lends them the memory of
   its own outputs. Once the shapes differ, it stops lending but leaves the old addresses in place, and the branches
   write into freed memory. The delegate can expose this, since it changes the shapes that an IF sees: more are known in
   advance, and an IF that is handed back sees only some of them. */

#ifndef BRANCHES_H
#define BRANCHES_H

#include "tflite.h"

/* Makes each IF in the plan take its memory back after each run. Call it while the subgraph is offered. */
bool mend_branches(tflite_context *context, const tflite_array *plan);

#endif
