/* What the two halves of the TFLite delegate share: `delegate.c` claims nodes, and `delegate_node.c` runs them. */

#ifndef DELEGATE_H
#define DELEGATE_H

#include "fingerprint.h"
#include "variant.h"

typedef struct {
    char **keys, **values;
    int count;
} option_list;

typedef struct {
    tflite_delegate base;
    option_list options; /* those that were given, and then the file's */
    int given_count;
    const char *path;
    int threads; /* 0 stands for the interpreter's */
    network file;
    tflite_delegate *in_python[2]; /* for what the file does not cover; the second has the file's options too */
    int users;                     /* the host, and each offer */
} library_delegate;

/* A subgraph that was found in the file. Up to `description`, it is `_Offer` of delegate/tflite/plugin.py. */
typedef struct {
    int64_t serial;
    tflite_context *context;
    tflite_get_node get_node;
    tflite_acquire_context acquire_context;
    int number;
    tflite_array *plan;
    description description;
    library_delegate *delegate;
    span partitions;
    team *team;
    int users; /* its nodes, and the call that makes them */
} offer;

/* TFLite's external-delegate entry points. */
EXPORT void *tflite_plugin_create_delegate(char **keys, char **values, int count, void (*report_error)(const char *));
EXPORT void tflite_plugin_destroy_delegate(void *delegate);

/* For a file that cannot be used because of `why`. If there is no Python to stand in, it completes that message. */
tflite_delegate *delegate_in_python(library_delegate *self, bool as_compiled, problem *why);

void offer_release(offer *self);
int report(tflite_context *context, const problem *why);

/* Has the host replace these nodes. */
int replace_nodes(offer *subgraph, const tflite_array *nodes);

/* `state` is a subgraph's field of that name in the file. */
bool install_state(tflite_context *context, span state, problem *why);

#endif
