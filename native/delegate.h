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
    option_list options; /* those that were given, and then the file's */
    int given_count;
    const char *path;
    int threads; /* 0 stands for the interpreter's */
    network file;
    python_object *in_python[2]; /* a `Delegate` for what the file lacks; the second has the file's options too */
    int users;                   /* the host, and each offer */
} library_delegate;

/* A subgraph that the host has offered. Up to `description`, it is `_Offer` of delegate/tflite/host/offer.py. */
typedef struct {
    host_subgraph host;
    int number;
    tflite_array *plan;
    description description; /* if it was sought in a file */
    tflite_delegate *base;
    library_delegate *library; /* NULL if the host was given a `Delegate` of Python's */
    span partitions;           /* from the file */
    team *team;
    kept_variables variables;
    python_object *in_python; /* its `Delegation`, once Python has a part in it */
    problem *failure;         /* while nodes are replaced, since `init` has no way to fail */
    int users;                /* its nodes, and the call that makes them */
} offer;

/* TFLite's external-delegate entry points. */
EXPORT void *tflite_plugin_create_delegate(char **keys, char **values, int count, void (*report_error)(const char *));
EXPORT void tflite_plugin_destroy_delegate(void *delegate);

/* The `prepare` of a `Delegate`, whose `data` is that Python object. */
EXPORT int multidelegate_offer_to_python(tflite_context *context, tflite_delegate *base);

/* For a file that cannot be used because of `why`. If there is no Python to stand in, it sets `is_absent` and
   completes that message. */
python_object *delegate_in_python(library_delegate *self, bool as_compiled, bool *is_absent, problem *why);

/* Whether its options let the host's own kernels run in place of code that the file lacks. */
bool may_fall_back(const library_delegate *self);

void offer_release(offer *self);
int report(tflite_context *context, const problem *why);

/* `variables_install`, with `count` integers. */
EXPORT bool multidelegate_install_variables(offer *subgraph, const int64_t *fields, size_t count, problem *why);

/* Has the host replace these nodes with ours. They get their code from `delegation`, or from the file if that is NULL. */
EXPORT bool multidelegate_replace(offer *subgraph, const tflite_array *nodes, python_object *delegation, problem *why);

#endif
