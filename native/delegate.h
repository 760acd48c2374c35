/* What the two halves of the TFLite delegate share: `delegate.c` claims nodes, and `delegate_node.c` runs them. */

#ifndef DELEGATE_H
#define DELEGATE_H

#include "fingerprint.h"
#include "hand_back.h"
#include "python.h"
#include "variant.h"

typedef struct {
    char **keys, **values;
    int count;
} option_list;

/* What `tflite_plugin_create_delegate` makes. */
typedef struct {
    tflite_delegate base;
    option_list options; /* the caller's, followed by the file's */
    int given_count;
    const char *path;
    int threads; /* 0 means the interpreter's thread count */
    network file;
    /* `Delegate`s that compile what the file lacks; the second has the file's options too */
    python_object *in_python[2];
    int users;                   /* a reference count: TFLite, and each offer */
} library_delegate;

/* A subgraph that TFLite has offered. The fields up to `description` match `_Offer` in
   delegate/tflite/host/offer.py. */
typedef struct {
    host_subgraph host;
    int number;
    tflite_array *plan;
    description description; /* set if the subgraph was looked up in a file */
    tflite_delegate *base;
    library_delegate *library; /* NULL if TFLite was given a Python `Delegate` */
    span partitions;           /* from the file */
    team *team;
    kept_variables variables;
    python_object *in_python; /* its `Delegation`, once Python is involved */
    problem *failure;         /* receives errors while nodes are replaced, since `init` cannot fail */
    int users;                /* a reference count: its nodes, and the call that makes them */
} offer;

/* TFLite's external-delegate entry points. */
EXPORT void *tflite_plugin_create_delegate(char **keys, char **values, int count, void (*report_error)(const char *));
EXPORT void tflite_plugin_destroy_delegate(void *delegate);

/* The `prepare` of a `Delegate`, whose `data` is that Python object. */
EXPORT int multidelegate_offer_to_python(tflite_context *context, tflite_delegate *base);

/* Creates a Python `Delegate` as a fallback for a file that cannot be used because of `why`. If Python is not
   available, it sets `is_absent` and adds that to `why`. */
python_object *delegate_in_python(library_delegate *self, bool as_compiled, bool *is_absent, problem *why);

/* Whether the options allow TFLite's own kernels to run when the file has no code for a shape. */
bool may_fall_back(const library_delegate *self);

void offer_release(offer *self);
int report(tflite_context *context, const problem *why);

/* `variables_install` for Python. `fields` holds `count` integers. */
EXPORT bool multidelegate_install_variables(offer *subgraph, const int64_t *fields, size_t count, problem *why);

/* Has the host replace these nodes with ours. They get their code from `delegation`, or from the file if that is NULL. */
EXPORT bool multidelegate_replace(offer *subgraph, const tflite_array *nodes, python_object *delegation, problem *why);

#endif
