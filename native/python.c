#define _GNU_SOURCE
#include "python.h"

#include <dlfcn.h>

typedef struct python_object object;

/* A function of Python's stable ABI, by its type. */
#define API(result, name, ...) ((result(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #name))

static void release(object *value) { API(void, Py_DecRef, object *)(value); }

/* Takes the exception that was raised, and leaves its message in `why`. */
static void take_exception(problem *why) {
    object *type, *value, *traceback;
    API(void, PyErr_Fetch, object **, object **, object **)(&type, &value, &traceback);
    API(void, PyErr_NormalizeException, object **, object **, object **)(&type, &value, &traceback);
    object *text = value ? API(object *, PyObject_Str, object *)(value) : NULL;
    const char *message = text ? API(const char *, PyUnicode_AsUTF8AndSize, object *, void *)(text, NULL) : NULL;
    (void)FAIL(why, "%s", message && *message ? message : "Python was interrupted, or failed");
    API(void, PyErr_Clear, void)();
    release(text);
    release(type);
    release(value);
    release(traceback);
}

python_outcome python_call(const char *function, const void *first, const void *second, void **result, problem *why) {
    if (!API(int, Py_IsInitialized, void) || !API(int, Py_IsInitialized, void)()) return PYTHON_ABSENT;
    int gil = API(int, PyGILState_Ensure, void)();
    object *type, *value, *traceback; /* a finaliser may call us while an exception is on its way */
    API(void, PyErr_Fetch, object **, object **, object **)(&type, &value, &traceback);

    object *module = API(object *, PyImport_ImportModule, const char *)("delegate.tflite.plugin"), *returned = NULL;
    if (module)
        returned = API(object *, PyObject_CallMethod, object *, const char *, const char *, ...)(
            module, function, "KK", (unsigned long long)(uintptr_t)first, (unsigned long long)(uintptr_t)second);
    python_outcome outcome = PYTHON_RETURNED;
    if (returned) {
        *result = API(void *, PyLong_AsVoidPtr, object *)(returned);
    } else {
        object **not_found = dlsym(RTLD_DEFAULT, "PyExc_ModuleNotFoundError");
        outcome = !module && API(int, PyErr_ExceptionMatches, object *)(*not_found) ? PYTHON_ABSENT : PYTHON_RAISED;
        take_exception(why);
    }
    release(module);
    release(returned);

    API(void, PyErr_Restore, object *, object *, object *)(type, value, traceback);
    API(void, PyGILState_Release, int)(gil);
    return outcome;
}
