/* Calls a native entry on NumPy arrays. In Python, getting an array's address takes longer than a small model runs. */

#include "python.h"

typedef python_object object;

/* Py_buffer, whose layout is part of the stable ABI. */
typedef struct {
    void *data;
    intptr_t other_fields[9];
} buffer;

/* Call this with the GIL held; it releases the GIL during the run. `arrays` is a tuple of C-contiguous arrays, and
   keeps their memory alive. Returns the entry's status, or sets an exception for ctypes to raise. */
EXPORT int32_t multidelegate_run_on_arrays(int32_t (*entry)(void *, void **), void *context, object *arrays) {
    const intptr_t count = API(intptr_t, PyTuple_Size, object *)(arrays);
    if (count < 0) return 0;
    void *tensors[count + 1];
    for (intptr_t index = 0; index < count; index++) {
        object *array = API(object *, PyTuple_GetItem, object *, intptr_t)(arrays, index);
        buffer view;
        if (API(int, PyObject_GetBuffer, object *, buffer *, int)(array, &view, 0)) return 0;
        tensors[index] = view.data;
        API(void, PyBuffer_Release, buffer *)(&view);
    }
    void *thread = API(void *, PyEval_SaveThread, void)();
    const int32_t status = entry(context, tensors);
    API(void, PyEval_RestoreThread, void *)(thread);
    return status;
}
