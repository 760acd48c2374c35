// Runs a model of one input in a stock TFLite C library, with this project's library as its delegate.
//
//     tflite_host MODEL.tflite COMPILED.mdc < input > output

#include <cstdint>
#include <iostream>
#include <iterator>
#include <string>

#include "multidelegate.h"

// A program that has TFLite's headers includes tensorflow/lite/c/c_api.h in place of these.
extern "C" {
struct TfLiteModel *TfLiteModelCreateFromFile(const char *path);
struct TfLiteInterpreterOptions *TfLiteInterpreterOptionsCreate();
void TfLiteInterpreterOptionsAddDelegate(TfLiteInterpreterOptions *, TfLiteDelegate *);
struct TfLiteInterpreter *TfLiteInterpreterCreate(const TfLiteModel *, const TfLiteInterpreterOptions *);
int TfLiteInterpreterAllocateTensors(TfLiteInterpreter *);
int TfLiteInterpreterInvoke(TfLiteInterpreter *);
struct TfLiteTensor *TfLiteInterpreterGetInputTensor(const TfLiteInterpreter *, int32_t index);
const TfLiteTensor *TfLiteInterpreterGetOutputTensor(const TfLiteInterpreter *, int32_t index);
int TfLiteTensorCopyFromBuffer(TfLiteTensor *, const void *data, size_t size);
void *TfLiteTensorData(const TfLiteTensor *);
size_t TfLiteTensorByteSize(const TfLiteTensor *);
void TfLiteInterpreterDelete(TfLiteInterpreter *);
void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions *);
void TfLiteModelDelete(TfLiteModel *);
}

static void complain(const char *message) { std::cerr << message << '\n'; }

int main(int count, char **arguments) {
    if (count != 3) return complain("usage: tflite_host MODEL.tflite COMPILED.mdc < input > output"), 2;
    const char *keys[] = {"cached-network-filepath"}, *values[] = {arguments[2]};
    TfLiteDelegate *delegate = tflite_plugin_create_delegate(keys, values, 1, complain);
    TfLiteModel *model = TfLiteModelCreateFromFile(arguments[1]);
    if (!delegate || !model) return 1;
    TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsAddDelegate(options, delegate);
    TfLiteInterpreter *interpreter = TfLiteInterpreterCreate(model, options);
    if (!interpreter || TfLiteInterpreterAllocateTensors(interpreter)) return 1;

    const std::string input(std::istreambuf_iterator<char>(std::cin), {});
    if (TfLiteTensorCopyFromBuffer(TfLiteInterpreterGetInputTensor(interpreter, 0), input.data(), input.size()))
        return complain("the input has the wrong number of bytes"), 1;
    if (TfLiteInterpreterInvoke(interpreter)) return 1;
    const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    std::cout.write(static_cast<const char *>(TfLiteTensorData(output)), TfLiteTensorByteSize(output));

    TfLiteInterpreterDelete(interpreter);  // before its delegate
    TfLiteInterpreterOptionsDelete(options);
    TfLiteModelDelete(model);
    tflite_plugin_destroy_delegate(delegate);
}
