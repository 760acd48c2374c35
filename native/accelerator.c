/* Makes the library an accelerator for LiteRT's CompiledModel, which loads it as libLiteRtGpuAccelerator.so. An
   accelerator only has to supply a TFLite delegate, so this wraps the delegate in delegate.c. */

#define _GNU_SOURCE
#include <stdlib.h>

#include "delegate.h"

#define NAME "multidelegate" /* also the identifier of our opaque options */

enum { INVALID_ARGUMENT = 1, OUT_OF_MEMORY = 2, WRONG_VERSION = 8 }; /* values of LiteRtStatus */
enum { ABI_MAJOR = 1, HARDWARE_CPU = 1, MOST_OPTIONS = 64 };

typedef struct {
    uint16_t size, major, minor, reserved;
} abi_header;

/* The leading fields of LiteRtRuntimeContext, which holds LiteRT's functions. */
typedef struct {
    abi_header header;
    void *for_buffers[9];
    int (*get_opaque_options)(void *options, void **list);
    int (*find_opaque_options_data)(void *list, const char *identifier, void **payload);
    void *for_environments[6];
    int (*wrap_delegate)(void *delegate, void (*destroy)(void *delegate), void **wrapper);
} litert_runtime;

/* LiteRtAcceleratorDef. */
typedef struct {
    abi_header header;
    int (*get_name)(const void *accelerator, const char **name);
    int (*get_version)(const void *accelerator, int version[3]);
    int (*get_hardware)(const void *accelerator, int *hardware);
    int (*is_applied_only_on_request)(const void *accelerator, bool *answer);
    int (*create_delegate)(litert_runtime *, void *environment, const void *accelerator, void *options, void **wrapper);
    void *for_metrics[2], *for_custom_buffers[17];
} litert_accelerator;

static void print_error(const char *message) { fprintf(stderr, "ERROR: " NAME ": %s\n", message); }

static int get_name(const void *accelerator, const char **name) {
    (void)accelerator;
    *name = NAME;
    return OK;
}

static int get_version(const void *accelerator, int version[3]) {
    (void)accelerator;
    version[0] = 1;
    version[1] = version[2] = 0;
    return OK;
}

/* Report CPU whatever the backend, since our tensors are in host memory. LiteRT expects buffer requirements from a GPU
   accelerator: it warns if there are none, and gives no address to a tensor that has them. */
static int get_hardware(const void *accelerator, int *hardware) {
    (void)accelerator;
    *hardware = HARDWARE_CPU;
    return OK;
}

/* Answer no, so that LiteRT applies us whichever hardware the program asks for. */
static int is_applied_only_on_request(const void *accelerator, bool *answer) {
    (void)accelerator;
    *answer = false;
    return OK;
}

/* Splits `text`, which has one KEY=VALUE per line, in place into the strings of `list`. */
static bool split_options(char *text, option_list *list, problem *why) {
    for (char *line; (line = strsep(&text, "\n"));) {
        if (!*line) continue;
        char *equals = strchr(line, '=');
        if (!equals) return FAIL(why, "each line of the opaque options must be KEY=VALUE, not '%.100s'", line);
        if (list->count == MOST_OPTIONS) return FAIL(why, "there are more than %d options", MOST_OPTIONS);
        *equals = '\0';
        list->keys[list->count] = line;
        list->values[list->count++] = equals + 1;
    }
    return true;
}

static const char *our_options(const litert_runtime *runtime, void *options) {
    void *list = NULL, *payload = NULL;
    bool found = runtime->get_opaque_options(options, &list) == OK && list &&
                 runtime->find_opaque_options_data(list, NAME, &payload) == OK && payload;
    return found ? payload : "";
}

static int create_delegate(litert_runtime *runtime, void *environment, const void *accelerator, void *options,
                           void **wrapper) {
    (void)environment, (void)accelerator;
    if (runtime->header.major != ABI_MAJOR || runtime->header.size < sizeof *runtime) {
        print_error("this LiteRT has another version of the interface for accelerators; use LiteRT 2.2 to 2.4");
        return WRONG_VERSION;
    }
    char *text = strdup(our_options(runtime, options)), *keys[MOST_OPTIONS], *values[MOST_OPTIONS];
    if (!text) return OUT_OF_MEMORY;
    option_list given = {keys, values, 0};
    problem why;
    bool is_split = split_options(text, &given, &why);
    if (!is_split) print_error(why.text);
    void *delegate = is_split ? tflite_plugin_create_delegate(keys, values, given.count, print_error) : NULL;
    free(text);
    if (!delegate) return INVALID_ARGUMENT;
    int status = runtime->wrap_delegate(delegate, tflite_plugin_destroy_delegate, wrapper);
    if (status != OK) tflite_plugin_destroy_delegate(delegate);
    return status;
}

EXPORT const litert_accelerator LiteRtAcceleratorImpl = {
    {sizeof(litert_accelerator), ABI_MAJOR}, get_name, get_version, get_hardware, is_applied_only_on_request,
    create_delegate,
};
