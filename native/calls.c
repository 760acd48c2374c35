/* Calls a list of C functions in order. A run of GpuAcc is such a list of OpenCL calls. */

#include "records.h"

/* A row of the table that backends/gpuacc/runtime/calls.py writes. A function ignores the arguments that it does not take. */
typedef struct {
    int32_t (*function)(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);
    int64_t is_checked, expected, result;
    int64_t tensor, place; /* unless `tensor` is -1, the argument at `place` is that tensor's address */
    int64_t arguments[9];
} call;

/* A native entry. A row without a function ends the list. Returns 0, or the failed row's number, counted from 1. */
EXPORT int32_t multidelegate_make_calls(call *calls, void **tensors) {
    for (call *next = calls; next->function; next++) {
        int64_t *x = next->arguments;
        if (next->tensor >= 0) x[next->place] = (intptr_t)tensors[next->tensor];
        next->result = next->function(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8]);
        if (next->is_checked && next->result != next->expected) return (int32_t)(next - calls) + 1;
    }
    return 0;
}
