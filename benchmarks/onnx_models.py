"""Checks two real ONNX models against ONNX Runtime. It downloads them, so it is not among the tests.

pip install huggingface_hub onnx onnxruntime safetensors
python benchmarks/onnx_models.py [BACKEND ...]
"""

import sys

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import delegate
import delegate.onnx

LIMIT = 1e-4


def minilm(rng):
    """Two sentences of random tokens, the second with padding."""
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = rng.integers(1000, 30000, (2, 48))
    mask = (np.arange(48) < [[48], [29]]).astype(np.int64)
    return model, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def resnet18(rng):
    """timm's weights, in the nodes that PyTorch exports when it folds no constants."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def node(op, *inputs, **attributes):
        nodes.append(onnx.helper.make_node(op, inputs, [f"{op}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolution(x, name, norm, stride=1):
        margin = weights[f"{name}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=[margin] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", x, *statistics)

    x = node("Relu", convolution("image", "conv1", "bn1", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = node("Relu", convolution(x, f"{block}.conv1", f"{block}.bn1", stride=1 + shrinks))
        y = convolution(y, f"{block}.conv2", f"{block}.bn2")
        shortcut = convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", stride=2) if shrinks else x
        x = node("Relu", node("Add", y, shortcut))
    scores = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = onnx.helper.make_graph(
        nodes,
        "resnet18",
        [onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [onnx.helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, ["batch", 1000])],
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    return model, {"image": rng.standard_normal((2, 3, 224, 224), np.float32)}


def main(backends):
    errors = []
    for build in (minilm, resnet18):
        model, inputs = build(np.random.default_rng(0))
        (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
        graph = delegate.onnx.load(model, shapes={name: array.shape for name, array in inputs.items()})
        for backend in backends:
            (actual,) = delegate.load(graph, [backend]).run(inputs).values()
            errors.append(np.abs(actual - expected).max())
            print(
                f"{build.__name__:9} {backend:7} off by {errors[-1]:.1e} among values up to {abs(expected).max():.1f}"
            )
    return 0 if all(error <= LIMIT for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or delegate.available_backends()))
