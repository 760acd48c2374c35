/* Calls into Python, if this is a Python process. Nothing is linked against Python, and no caller needs the GIL.

   Every object that is called has the method `_explain` of delegate/tflite/run/callbacks.py, which turns an exception into
   the message for `why`. A ctypes callback would not do: Ctrl-C may strike before its first `try`, and is then lost. */

#ifndef PYTHON_H
#define PYTHON_H

#include <dlfcn.h>

#include "records.h"

typedef struct python_object python_object;

static inline void *python_symbol(void **known, const char *name) {
    /* NULL is RTLD_DEFAULT, which has that name only with _GNU_SOURCE. */
    if (!__atomic_load_n(known, __ATOMIC_RELAXED)) __atomic_store_n(known, dlsym(NULL, name), __ATOMIC_RELAXED);
    return __atomic_load_n(known, __ATOMIC_RELAXED);
}

/* A function of Python's stable ABI, by its type. */
#define API(result, name, ...) ((result(*)(__VA_ARGS__))({ static void *known; python_symbol(&known, #name); }))

/* NULL if it fails. `is_absent` then says whether that is for lack of Python or of the module. */
python_object *python_import(const char *module, bool *is_absent, problem *why);

/* The method gets `address` as an integer. Unless `result` is NULL, it gets what the method returns, to be released. */
bool python_call(python_object *target, const char *method, const void *address, python_object **result, problem *why);

python_object *python_retain(python_object *value);

/* It takes NULL too. Once Python has begun to shut down, it does nothing. */
void python_release(python_object *value);

#endif
