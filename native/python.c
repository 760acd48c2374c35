#define _GNU_SOURCE
#include "python.h"

#include <dlfcn.h>

typedef python_object object;

#define CALL_METHOD API(object *, PyObject_CallMethod, object *, const char *, const char *, ...)

typedef struct {
    object *type, *value, *traceback;
} exception;

static void drop(object *value) { API(void, Py_DecRef, object *)(value); }

static exception fetch(void) {
    exception taken;
    API(void, PyErr_Fetch, object **, object **, object **)(&taken.type, &taken.value, &taken.traceback);
    return taken;
}

/* A finaliser may call us while an exception is propagating, so save that exception and restore it afterwards. */
typedef struct {
    int gil;
    exception pending;
} visit;

static visit enter(void) {
    int gil = API(int, PyGILState_Ensure, void)();
    return (visit){gil, fetch()};
}

static void leave(visit self) {
    API(void, PyErr_Restore, object *, object *, object *)(self.pending.type, self.pending.value, self.pending.traceback);
    API(void, PyGILState_Release, int)(self.gil);
}

static bool is_running(void) { return API(int, Py_IsInitialized, void) && API(int, Py_IsInitialized, void)(); }

/* Clears the current exception, and returns `explainer`'s message for it, or str(exception) if that is NULL. */
static object *text_of_exception(object *explainer) {
    exception raised = fetch();
    API(void, PyErr_NormalizeException, object **, object **, object **)(&raised.type, &raised.value, &raised.traceback);
    if (raised.traceback) API(int, PyException_SetTraceback, object *, object *)(raised.value, raised.traceback);
    object *text = explainer ? CALL_METHOD(explainer, "_explain", "(O)", raised.value)
                             : API(object *, PyObject_Str, object *)(raised.value);
    drop(raised.type);
    drop(raised.value);
    drop(raised.traceback);
    return text;
}

static void explain_exception(object *explainer, problem *why) {
    object *text = text_of_exception(explainer);
    if (!text) text = text_of_exception(explainer); /* Ctrl-C may have interrupted the explainer */
    const char *message = text ? API(const char *, PyUnicode_AsUTF8AndSize, object *, void *)(text, NULL) : NULL;
    (void)FAIL(why, "%s", message && *message ? message : "Python was interrupted, or failed");
    if (!message) API(void, PyErr_WriteUnraisable, object *)(explainer);
    drop(text);
}

object *python_import(const char *name, bool *is_absent, problem *why) {
    if ((*is_absent = !is_running())) return NULL;
    const visit inside = enter();
    object *module = API(object *, PyImport_ImportModule, const char *)(name);
    if (!module) {
        object **not_found = dlsym(RTLD_DEFAULT, "PyExc_ModuleNotFoundError");
        *is_absent = API(int, PyErr_ExceptionMatches, object *)(*not_found);
        explain_exception(NULL, why);
    }
    leave(inside);
    return module;
}

bool python_call(object *target, const char *method, const void *address, object **result, problem *why) {
    const visit inside = enter();
    object *returned = CALL_METHOD(target, method, "(K)", (unsigned long long)(uintptr_t)address);
    if (!returned) explain_exception(target, why);
    if (result) *result = returned;
    else drop(returned);
    leave(inside);
    return returned;
}

object *python_retain(object *value) {
    const visit inside = enter();
    API(void, Py_IncRef, object *)(value);
    leave(inside);
    return value;
}

void python_release(object *value) {
    if (!value || !is_running()) return;
    const visit inside = enter();
    drop(value);
    leave(inside);
}
