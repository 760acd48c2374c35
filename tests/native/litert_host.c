/* Runs a model of one input and one output, of the same size, through LiteRT's C API.

   litert_host RUNTIME_FOLDER MODEL HARDWARE [OPTIONS] < input > output */

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RUNTIME_LIBRARY_DIR = 22, STRING = 8, MOST_BYTES = 1 << 16 };

typedef void *handle;
typedef struct {
    int tag;
    struct {
        int type;
        const char *text;
    } value;
} environment_option;
typedef struct {
    uint64_t room[32];
} tensor_type;

int LiteRtCreateEnvironment(int count, const environment_option *, handle *environment);
int LiteRtCreateModelFromFile(handle environment, const char *path, handle *model);
int LiteRtCreateOptions(handle *options);
int LiteRtSetOptionsHardwareAccelerators(handle options, int hardware);
int LiteRtCreateOpaqueOptions(const char *identifier, void *payload, void (*destroy)(void *), handle *opaque);
int LiteRtAddOpaqueOptions(handle options, handle opaque);
int LiteRtCreateCompiledModel(handle environment, handle model, handle options, handle *compiled);
int LiteRtGetModelSignature(handle model, size_t index, handle *signature);
int LiteRtGetSignatureInputTensorByIndex(handle signature, size_t index, handle *tensor);
int LiteRtGetSignatureOutputTensorByIndex(handle signature, size_t index, handle *tensor);
int LiteRtGetRankedTensorType(handle tensor, tensor_type *);
int LiteRtCreateTensorBufferFromHostMemory(const tensor_type *, void *memory, size_t, void (*)(void *), handle *buffer);
int LiteRtRunCompiledModel(handle compiled, size_t signature, size_t, handle *inputs, size_t, handle *outputs);
void LiteRtDestroyTensorBuffer(handle), LiteRtDestroyCompiledModel(handle), LiteRtDestroyOptions(handle),
    LiteRtDestroyModel(handle), LiteRtDestroyEnvironment(handle);

#define CHECK(call) \
    if (call) fprintf(stderr, "failed: %s\n", #call), _Exit(3)

static handle buffer_for(handle tensor, void *memory, size_t size) {
    tensor_type type;
    handle buffer;
    CHECK(LiteRtGetRankedTensorType(tensor, &type));
    CHECK(LiteRtCreateTensorBufferFromHostMemory(&type, memory, size, NULL, &buffer));
    return buffer;
}

int main(int count, char **arguments) {
    static _Alignas(64) char x[MOST_BYTES], y[MOST_BYTES];
    size_t size = fread(x, 1, sizeof x, stdin);
    handle environment, model, options, ours, compiled, signature, input, output;
    CHECK(LiteRtCreateEnvironment(1, &(environment_option){RUNTIME_LIBRARY_DIR, {STRING, arguments[1]}}, &environment));
    CHECK(LiteRtCreateModelFromFile(environment, arguments[2], &model));
    CHECK(LiteRtCreateOptions(&options));
    CHECK(LiteRtSetOptionsHardwareAccelerators(options, atoi(arguments[3])));
    if (count > 4) {
        CHECK(LiteRtCreateOpaqueOptions("multidelegate", strdup(arguments[4]), free, &ours));
        CHECK(LiteRtAddOpaqueOptions(options, ours));
    }
    CHECK(LiteRtCreateCompiledModel(environment, model, options, &compiled));
    LiteRtDestroyOptions(options);

    CHECK(LiteRtGetModelSignature(model, 0, &signature));
    CHECK(LiteRtGetSignatureInputTensorByIndex(signature, 0, &input));
    CHECK(LiteRtGetSignatureOutputTensorByIndex(signature, 0, &output));
    input = buffer_for(input, x, size);
    output = buffer_for(output, y, size);
    for (int run = 0; run < 2; run++) CHECK(LiteRtRunCompiledModel(compiled, 0, 1, &input, 1, &output));
    fwrite(y, 1, size, stdout);

    LiteRtDestroyTensorBuffer(input);
    LiteRtDestroyTensorBuffer(output);
    LiteRtDestroyCompiledModel(compiled);
    LiteRtDestroyModel(model);
    LiteRtDestroyEnvironment(environment);
}
