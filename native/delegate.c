/* TFLite's external-delegate entry points. With a cached network that matches, no Python is involved. */

#define _GNU_SOURCE
#include "delegate.h"

#include <stdlib.h>
#include <strings.h>

#include "branches.h"
#include "tensors.h"

#define PLUGIN_MODULE "delegate.tflite.run.plugin"
#define PATH_OPTION "cached-network-filepath"
#define THREADS_OPTION "number-of-threads"

int report(tflite_context *context, const problem *why) {
    context->ReportError(context, "multidelegate: %s\n", why->text);
    return ERROR;
}

python_object *delegate_in_python(library_delegate *self, bool as_compiled, bool *is_absent, problem *why) {
    python_object **kept = &self->in_python[as_compiled], *existing = __atomic_load_n(kept, __ATOMIC_ACQUIRE);
    if (existing) return existing;
    option_list options = self->options;
    if (!as_compiled) options.count = self->given_count;
    const problem cause = *why;
    python_object *plugin = python_import(PLUGIN_MODULE, is_absent, why), *made = NULL;
    if (plugin) python_call(plugin, "create_for_version_3", &options, &made, why);
    python_release(plugin);
    if (*is_absent) {
        const char *cure = "To compile here would take a Python process with the package multidelegate.";
        if (!self->path) (void)FAIL(why, "give " PATH_OPTION ", a file from `delegate compile`. %s", cure);
        else (void)FAIL(why, "cannot use the cached network %.200s: %.450s. %s", self->path, cause.text, cure);
    }
    if (!made || __atomic_compare_exchange_n(kept, &existing, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return made;
    python_release(made); /* another thread created one first */
    return existing;
}

static void delegate_release(library_delegate *self) {
    if (!self || __atomic_sub_fetch(&self->users, 1, __ATOMIC_ACQ_REL)) return;
    python_release(self->in_python[false]);
    python_release(self->in_python[true]);
    for (int i = 0; i < self->options.count; i++) {
        free(self->options.keys[i]);
        free(self->options.values[i]);
    }
    free(self->options.keys);
    free(self->options.values);
    network_close(&self->file);
    free(self);
}

void offer_release(offer *self) {
    if (--self->users) return;
    variables_uninstall(&self->variables);
    multidelegate_free_team(self->team);
    python_release(self->in_python);
    delegate_release(self->library);
    host_subgraph_free(&self->host);
    free(self->plan);
    multidelegate_free_description(&self->description);
    free(self);
}

/* Every executable must suit the CPU, since the choice between the file and Python is made only once. A version 2 file
   lists no targets, so its executables have to be checked. */
static bool suits_cpu(const network *file, problem *why) {
    for (span subgraphs = file->subgraphs; subgraphs.size;) {
        span subgraph = take(&subgraphs);
        for (int before_the_partitions = 0; before_the_partitions < 3; before_the_partitions++) take(&subgraph);
        for (span partitions = take(&subgraph); partitions.size;) {
            span partition = take(&partitions);
            for (int before_the_variants = 0; before_the_variants < 2; before_the_variants++) take(&partition);
            for (span variants = take(&partition); variants.size;) {
                variant *each = variant_read_from_file(take(&variants), file, why);
                const bool suits = each && (!each->blob_count || executable_suits_cpu(each->blobs[0], why));
                variant_free(each);
                if (!suits) return false;
            }
        }
    }
    return true;
}

static bool find_number(offer *self) {
    tflite_context *context = self->host.context, *found = NULL;
    for (self->number = -1; found != context;) { /* a context does not know its own subgraph number, so search for it */
        if (context->AcquireSubgraphContext(context, ++self->number, &found) != OK) return false;
        context->ReleaseSubgraphContext(context, self->number);
    }
    return true;
}

static offer *new_offer(tflite_context *context, tflite_delegate *base, problem *why) {
    offer *self = calloc(1, sizeof *self);
    if (!self) return (void)FAIL(why, "out of memory"), NULL;
    *self = (offer){{context, context->GetNodeAndRegistration, context->AcquireSubgraphContext}, .base = base, .users = 1};
    tflite_array *plan;
    const bool is_known = find_number(self) && context->GetExecutionPlan(context, &plan) == OK;
    if (is_known && (self->plan = array_copy(plan)) && mend_branches(context, self->plan)) return self;
    offer_release(self);
    return (void)FAIL(why, "%s", is_known ? "out of memory" : "the interpreter does not know its own subgraph"), NULL;
}

bool multidelegate_install_variables(offer *self, const int64_t *fields, size_t count, problem *why) {
    return variables_install(&self->variables, self->host.context, self->plan, (span){(const uint8_t *)fields, 8 * count}, why);
}

int multidelegate_offer_to_python(tflite_context *context, tflite_delegate *base) {
    problem why;
    offer *subgraph = new_offer(context, base, &why);
    const bool ok = subgraph && python_call(base->data, "_on_offer", subgraph, NULL, &why);
    if (subgraph) offer_release(subgraph);
    return ok ? OK : report(context, &why);
}

/* Looks up the subgraph in the cached network. `claim` receives its waves, partitions and variables. */
static bool find_in_file(offer *self, span *claim, problem *why) {
    const network *file = &self->library->file;
    const span extents = file->option_extents;
    const bool is_described = file->subgraphs.size && multidelegate_describe(self->host.context, self->number, extents.start,
                                                                             extents.size, &self->description);
    for (span subgraphs = file->subgraphs; is_described && subgraphs.size;) {
        *claim = take(&subgraphs);
        const span key = take(claim), obstacle = take(claim);
        if ((uint64_t)integer(key, 0) != self->description.computation || integer(key, 1) != self->number) continue;
        return !obstacle.size || FAIL(why, "%.*s", TEXT(obstacle));
    }
    return FAIL(why, "it was compiled for another model");
}

static bool claim_from_file(offer *self, span claim, problem *why) {
    span waves = take(&claim);
    self->partitions = take(&claim);
    const span variables = take(&claim);
    const int stated = self->library->threads, of_host = self->host.context->recommended_num_threads;
    self->team = multidelegate_new_team(stated ? stated : of_host > 0 ? of_host : self->library->file.threads);
    for (bool ok = true; waves.size;) {
        const span wave = take(&waves);
        tflite_array *nodes = array_new(integer_count(wave));
        for (int i = 0; nodes && i < nodes->size; i++) nodes->data[i] = (int)integer(wave, i);
        ok = nodes ? multidelegate_replace(self, nodes, NULL, why) : FAIL(why, "out of memory");
        free(nodes);
        if (!ok) return false;
    }
    return variables_install(&self->variables, self->host.context, self->plan, variables, why);
}

static int on_offer(tflite_context *context, tflite_delegate *base) {
    problem why;
    offer *subgraph = new_offer(context, base, &why);
    if (!subgraph) return report(context, &why);
    subgraph->library = base->data;
    __atomic_add_fetch(&subgraph->library->users, 1, __ATOMIC_RELAXED);
    span claim;
    bool ok;
    if (find_in_file(subgraph, &claim, &why)) {
        ok = claim_from_file(subgraph, claim, &why);
    } else {
        python_object *other = delegate_in_python(subgraph->library, false, &(bool){0}, &why);
        ok = other && python_call(other, "_on_offer", subgraph, NULL, &why);
    }
    offer_release(subgraph);
    return ok ? OK : report(context, &why);
}

static bool add_option(option_list *list, const char *key, const char *value) {
    char **keys = realloc(list->keys, (list->count + 1) * sizeof(char *));
    if (keys) list->keys = keys;
    char **values = realloc(list->values, (list->count + 1) * sizeof(char *));
    if (values) list->values = values;
    if (!keys || !values) return false;
    keys[list->count] = strdup(key);
    values[list->count] = strdup(value);
    for (char *next = keys[list->count]; next && (next = strchr(next, '_'));) *next = '-';
    list->count++;
    return keys[list->count - 1] && values[list->count - 1];
}

static const char *as_flag(const char *value) {
    return !strcmp(value, "1") ? "true" : !strcmp(value, "0") ? "false" : value;
}

bool may_fall_back(const library_delegate *self) {
    for (int i = 0; i < self->options.count; i++)
        if (!strcmp(self->options.keys[i], "disable-tflite-runtime-fallback"))
            return strcasecmp(as_flag(self->options.values[i]), "true");
    return true;
}

/* Whether the cached network can be used with this option from the caller. */
static bool accept_option(library_delegate *self, const char *key, const char *value, problem *why) {
    if (!strcmp(key, PATH_OPTION)) return true;
    if (!strcmp(key, "save-cached-network") && !strcasecmp(as_flag(value), "false")) return true;
    if (!strcmp(key, THREADS_OPTION)) {
        self->threads = atoi(value);
        return (*value && strlen(value) < 9 && !value[strspn(value, "0123456789")]) ||
               FAIL(why, THREADS_OPTION " takes a whole number, not '%.100s'", value);
    }
    for (span options = self->file.options; options.size;) {
        const char *its_key = string(take(&options)), *its_value = string(take(&options));
        if (!strcmp(key, its_key))
            return !strcasecmp(as_flag(value), as_flag(its_value)) ||
                   FAIL(why, "it was compiled with %.100s='%.100s', not '%.100s'", key, its_value, value);
    }
    return FAIL(why, "the option %.100s is unknown, or needs Python", key);
}

static bool use_file(library_delegate *self, problem *why) {
    option_list *options = &self->options;
    const int given = self->given_count = options->count;
    for (int i = 0; i < given; i++)
        if (!strcmp(options->keys[i], PATH_OPTION) && *options->values[i]) self->path = options->values[i];
    if (!self->path || !network_open(&self->file, self->path, why) || !suits_cpu(&self->file, why)) return false;
    for (int i = 0; i < given; i++)
        if (!accept_option(self, options->keys[i], options->values[i], why)) return false;
    /* Add the file's own options, which Python uses if it has to compile another shape. */
    for (span own = self->file.options; own.size;) {
        const char *key = string(take(&own)), *value = string(take(&own));
        if (!add_option(options, key, value)) return FAIL(why, "out of memory");
    }
    return true;
}

/* The count is a size_t in TFLite's header and an int in its Python caller; only the low half can be trusted. */
EXPORT void *tflite_plugin_create_delegate(char **keys, char **values, int count, void (*report_error)(const char *)) {
    problem why = {"out of memory"};
    library_delegate *self = calloc(1, sizeof *self);
    bool ok = self;
    if (ok) *self = (library_delegate){.base = {self, on_offer, .flags = ALLOW_DYNAMIC_TENSORS}, .users = 1};
    for (int i = 0; ok && i < count; i++) ok = add_option(&self->options, keys[i], values[i]);
    if (ok && !use_file(self, &why)) {
        network_close(&self->file);
        ok = delegate_in_python(self, false, &(bool){0}, &why);
    }
    if (ok) return &self->base;
    if (report_error) report_error(why.text);
    delegate_release(self);
    return NULL;
}

EXPORT void tflite_plugin_destroy_delegate(void *delegate) {
    if (delegate) delegate_release(((tflite_delegate *)delegate)->data);
}
