/* Runs a compiled model once:  example MODEL.mdc INPUT... OUTPUT...
   There is a file for each input, with its raw bytes, and one is written for each output that is named. */

#include <stdio.h>

#include "multidelegate.h"

static int read_input(const multidelegate_tensor *input, const char *path) {
    FILE *file = path ? fopen(path, "rb") : NULL;
    int ok = file && fread(input->data, 1, input->size, file) == input->size && fgetc(file) == EOF;
    if (file) fclose(file);
    if (!ok) fprintf(stderr, "input \"%s\" needs a file of %zu bytes\n", input->name, input->size);
    return ok;
}

static int write_output(const multidelegate_tensor *output, const char *path) {
    FILE *file = fopen(path, "wb");
    int ok = file && fwrite(output->data, 1, output->size, file) == output->size;
    if ((file && fclose(file)) || !ok) return perror(path), 0;
    return 1;
}

static double element(const multidelegate_tensor *tensor, size_t index) {
    if (tensor->type == MULTIDELEGATE_INT8) return ((const int8_t *)tensor->data)[index];
    if (tensor->type == MULTIDELEGATE_UINT8) return ((const uint8_t *)tensor->data)[index];
    return ((const float *)tensor->data)[index];
}

static void describe(const multidelegate_tensor *output) {
    int is_float = output->type == MULTIDELEGATE_FLOAT32;
    size_t count = is_float ? output->size / sizeof(float) : output->size, best = 0;
    printf("%s: %zu bytes", output->name, output->size);
    if (count && (is_float || output->type == MULTIDELEGATE_INT8 || output->type == MULTIDELEGATE_UINT8)) {
        for (size_t i = 1; i < count; i++)
            if (element(output, i) > element(output, best)) best = i;
        printf(", greatest at %zu", best);
    }
    puts("");
}

static int run(multidelegate_model *model, char **paths) {
    const multidelegate_tensor *tensor;
    for (int i = 0; (tensor = multidelegate_input(model, i)); i++)
        if (!read_input(tensor, *paths++)) return 0;
    const char *failure = multidelegate_run(model);
    if (failure) return fprintf(stderr, "%s\n", failure), 0;
    for (int i = 0; (tensor = multidelegate_output(model, i)); i++) {
        describe(tensor);
        if (*paths && !write_output(tensor, *paths++)) return 0;
    }
    return 1;
}

int main(int count, char **arguments) {
    if (count < 2) return fprintf(stderr, "usage: %s MODEL.mdc INPUT... OUTPUT...\n", arguments[0]), 2;
    char error[1024];
    multidelegate_model *model = multidelegate_open(arguments[1], 0, error, sizeof error);
    if (!model) return fprintf(stderr, "%s\n", error), 1;
    int ok = run(model, arguments + 2);
    multidelegate_close(model);
    return !ok;
}
