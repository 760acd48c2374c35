/* TFLite's external-delegate entry points. They hand over to delegate.tflite.plugin in the host's own Python. */

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#define EXPORT __attribute__((visibility("default")))

/* The loader binds data at once, even where it binds functions lazily. So a host without Python gets an error
   from dlopen, and not a crash at the first call. */
__attribute__((used)) static PyObject **const needs_python = &PyExc_Exception;

/* Calls a function of the Python module, and consumes `argument`. */
static PyObject *call(const char *name, PyObject *argument) {
    PyObject *module = argument ? PyImport_ImportModule("delegate.tflite.plugin") : NULL;
    PyObject *result = module ? PyObject_CallMethod(module, name, "(O)", argument) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(argument);
    return result;
}

static PyObject *as_dict(char **keys, char **values, int count) {
    PyObject *options = PyDict_New();
    for (int i = 0; options && i < count; i++) {
        PyObject *value = PyUnicode_FromString(values[i]);
        if (!value || PyDict_SetItemString(options, keys[i], value) < 0) Py_CLEAR(options);
        Py_XDECREF(value);
    }
    return options;
}

static void report_exception(void (*report_error)(const char *)) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = value ? PyObject_Str(value) : NULL;
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    PyErr_Clear();
    if (report_error) report_error(message ? message : "multidelegate: the delegate could not be created");
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

/* The count is a size_t in TFLite's header and an int in its Python caller; only the low half can be trusted. */
EXPORT void *tflite_plugin_create_delegate(char **keys, char **values, int count, void (*report_error)(const char *)) {
    if (!Py_IsInitialized()) {
        if (report_error) report_error("multidelegate works only in a running Python process");
        return NULL;
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *address = call("create", as_dict(keys, values, count));
    void *delegate = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    if (!delegate) report_exception(report_error);
    PyGILState_Release(gil);
    return delegate;
}

EXPORT void tflite_plugin_destroy_delegate(void *delegate) {
    if (!delegate || !Py_IsInitialized()) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback); /* a finaliser may run while an exception is on its way */
    Py_XDECREF(call("destroy", PyLong_FromVoidPtr(delegate)));
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(gil);
}
