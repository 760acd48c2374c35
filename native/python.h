/* Calls into Python, if this is a Python process. Nothing is linked against Python, and no caller needs the GIL.

   Every object that is called has the method `_explain` of delegate/tflite/run/callbacks.py, which turns an exception
   into the message for `why`. A ctypes callback would not work: Ctrl-C may arrive before its first `try`, and would
   then be lost. */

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

/* Looks up a function of Python's stable ABI, given its result type, name and parameter types. */
#define API(result, name, ...) ((result(*)(__VA_ARGS__))({ static void *known; python_symbol(&known, #name); }))

/* Imports a module, or returns NULL. `is_absent` then says whether Python or the module is missing. */
python_object *python_import(const char *module, bool *is_absent, problem *why);

/* Calls a method with `address` as an integer. Unless `result` is NULL, it gets the return value, which the caller must
   release. */
bool python_call(python_object *target, const char *method, const void *address, python_object **result, problem *why);

python_object *python_retain(python_object *value);

/* Drops a reference. Does nothing for NULL, or once Python has begun to shut down. */
void python_release(python_object *value);

#endif
