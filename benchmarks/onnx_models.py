"""Compares published ONNX models with ONNX Runtime, in error and in speed. It downloads them, so it is no test.

pip install 'multidelegate[onnx]' huggingface_hub onnxruntime safetensors
pip install --no-deps silero-vad
python benchmarks/onnx_models.py [BACKEND ...] [--only piper] [--threads 2] [--seconds 5]
"""

import argparse
import importlib.metadata
import statistics
import sys
import time

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import delegate
import delegate.onnx

# "The quick brown fox", in the numbers that Kokoro gives its phonemes.
SENTENCE = [81, 83, 16, 53, 65, 156, 102, 53, 16, 44, 123, 156, 43, 135, 56, 16, 48, 156, 69, 158, 53, 61, 4]
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def tokens(rng):
    """Two sentences of random tokens, the second with padding."""
    ids = rng.integers(1000, 30000, (2, 48))
    mask = (np.arange(48) < [[48], [29]]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def minilm(rng):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tokens(rng)


def minilm_quantized(rng):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), tokens(rng)


def piper(rng):
    """With both kinds of noise off."""
    ids = np.array([[1, 0, *(each for phoneme in rng.integers(14, 60, 40) for each in (phoneme, 0)), 2]])
    inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    return hf_hub_download("rhasspy/piper-voices", PIPER_VOICE), inputs


def kokoro(rng):
    """In a random voice."""
    style = rng.standard_normal((1, 256), np.float32) / 10
    inputs = {"input_ids": np.array([[0, *SENTENCE, 0]]), "style": style, "speed": np.float32([1])}
    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), inputs


def silero_file(name):
    """Importing the package would need PyTorch."""
    return str(importlib.metadata.distribution("silero-vad").locate_file(f"silero_vad/data/{name}.onnx"))


def silero(rng, name="silero_vad"):
    """32 ms of sound, with the state that earlier sound has left."""
    sound, state = (rng.standard_normal(shape, np.float32) / 10 for shape in ((1, 576), (2, 1, 128)))
    return silero_file(name), {"input": sound, "state": state, "sr": np.array(16000)}


def silero_16k(rng):
    return silero(rng, "silero_vad_16k_op15")


def silero_sequence(rng):
    """Three seconds of sound."""
    sound, *state = (rng.standard_normal(shape, np.float32) / 10 for shape in ((94, 576), (1, 1, 128), (1, 1, 128)))
    return silero_file("silero_vad_16k_sequence"), {"input": sound, "h": state[0], "c": state[1]}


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


# Each with the relative L2 error that is allowed.
MODELS = {
    minilm: 1e-4,
    resnet18: 1e-4,
    minilm_quantized: 1e-4,
    piper: 1e-3,
    kokoro: 1e-3,
    silero: 1e-4,
    silero_16k: 1e-4,
    silero_sequence: 1e-4,
}
# These amplify rounding, so they are judged in parts, which meet at the first input of each node that is named here.
ILL_CONDITIONED = {
    # One activation that rounds to the other integer makes many more do so in the next layer.
    minilm_quantized: lambda node: node.op_type == "DynamicQuantizeLinear",
    # It takes the sine of angles near 10,000, and then the phase of a spectrum that is mostly rounding noise.
    kokoro: lambda node: node.name.endswith(("/l_sin_gen/Sin", "/generator/Transpose_3")),
}


def open_peer(model, threads, optimize=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would spin through our turn
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString(), options)


def error(found, expected):
    """The worst relative L2 error among the outputs."""
    pairs = zip(found, expected, strict=True)
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) if a.shape == b.shape else np.inf for a, b in pairs)


def least_times(runs, seconds):
    """They take five turns each, so that a machine that speeds up or slows down treats them alike."""
    least = [np.inf] * len(runs)
    for _ in range(5):
        for position, run in enumerate(runs):
            deadline = time.perf_counter() + seconds / 5 / len(runs)
            while True:
                start = time.perf_counter()
                run()
                least[position] = min(least[position], time.perf_counter() - start)
                if time.perf_counter() > deadline:
                    break
    return least


def load(model, backend, threads):
    return delegate.load(delegate.onnx.load(model), backend, number_of_threads=threads)


def errors(model, inputs, network):
    """Ours, and that of ONNX Runtime itself when it does not optimise the graph."""
    expected, plain = (open_peer(model, 1, optimize).run(None, inputs) for optimize in (True, False))
    return error(network.run(inputs).values(), expected), error(plain, expected)


def cut_before(is_chosen, path, inputs):
    """The model with what these nodes read as further outputs. Their readers get ONNX Runtime's, as further inputs."""
    model = onnx.load(path)
    names = list(dict.fromkeys(node.input[0] for node in model.graph.node if is_chosen(node)))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    fed = {f"fed {name}": x for name, x in zip(names, open_peer(model, 1).run(names, inputs), strict=True)}
    for name, array in fed.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape))
    for node in model.graph.node:
        node.input[:] = [f"fed {name}" if name in names else name for name in node.input]
    return model, inputs | fed


def compare(build, backend, threads, seconds):
    """Prints a line. Returns whether the error is within its limit, and how many times faster we are."""
    model, inputs = build(np.random.default_rng(0))
    network = load(model, backend, threads)
    ours, own = errors(model, inputs, network)
    line, speedup = f"{build.__name__:17} {backend:7} {ours:8.1e} {own:10.1e}", None
    if seconds and backend != "CpuRef":
        peer = open_peer(model, threads)
        theirs, mine = least_times([lambda: peer.run(None, inputs), lambda: network.run(inputs)], seconds)
        speedup = theirs / mine
        line += f" {mine * 1e3:10.3f} {theirs * 1e3:10.3f} {speedup:7.2f}×"
    print(line, flush=True)
    if build in ILL_CONDITIONED:
        model, inputs = cut_before(ILL_CONDITIONED[build], model, inputs)
        ours, own = errors(model, inputs, load(model, backend, threads))
        print(f"{'  in parts':17} {backend:7} {ours:8.1e} {own:10.1e}", flush=True)
    return ours <= MODELS[build], speedup


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("backends", nargs="*", default=delegate.available_backends())
    parser.add_argument("--only", action="append", choices=[build.__name__ for build in MODELS])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="for timing each model; 0 only compares")
    arguments = parser.parse_args()
    chosen = [build for build in MODELS if not arguments.only or build.__name__ in arguments.only]
    print(f"{'model':17} {'backend':7} {'error':>8} {'ORT, plain':>10} {'ours, ms':>10} {'ORT, ms':>10} {'speed':>8}")
    agreements = []
    for backend in arguments.backends:
        agree, speedups = zip(*(compare(x, backend, arguments.threads, arguments.seconds) for x in chosen), strict=True)
        agreements += agree
        if all(speedups):
            print(f"{backend}: a geometric mean of {statistics.geometric_mean(speedups):.2f}×")
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
