/* A cached-network file, mapped. docs/reference/formats.md gives its layout. */

#ifndef NETWORK_H
#define NETWORK_H

#include "records.h"

typedef struct {
    span file;
    int version;
    span blob_places; /* an offset and a size for each */
    span blob_names;
    span options;     /* alternating keys and values */
    int threads;
    span option_extents;
    span subgraphs;
    span whole_model;
} network;

/* Checks that the file is whole, and chooses the best of its targets that this CPU can run. */
bool network_open(network *self, const char *path, problem *why);
void network_close(network *self);

/* The start is NULL if there is no such blob. */
span network_blob(const network *self, int64_t position);
span network_blob_named(const network *self, span name);

#endif
