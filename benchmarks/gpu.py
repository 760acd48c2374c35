"""Run the conformance suite and time models on whatever OpenCL device GpuAcc finds.

    python benchmarks/gpu.py [--no-tests] [--profile] [--option gpu-tuning-level=2] [MODEL.tflite ...]

ResNet-18 and MobileNet-v2 are built here in float32, with random weights. Where torchvision and CUDA are installed,
PyTorch runs the same architectures beside them. Times are medians at batch 1, from host memory to host memory.
"""

import argparse
import importlib.util
import logging
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import delegate
from delegate import ops
from delegate.backend import Options, create_backend
from delegate.graph.ops import Activation

ROOT = Path(__file__).parents[1]
IMAGE = (1, 224, 224, 3)
rng = np.random.default_rng(0)


def layer(graph, op, x, shape, outputs):
    weights = rng.standard_normal(shape, np.float32) * np.float32(np.sqrt(outputs / np.prod(shape)))
    return graph.apply(op, x, graph.constant(weights), graph.constant(rng.standard_normal(outputs, np.float32) / 10))


def convolve(graph, x, channels, size, stride=1, activation=Activation.NONE):
    op = ops.Conv2D(stride=(stride, stride), padding="same", activation=activation)
    return layer(graph, op, x, (channels, size, size, x.shape[3]), channels)


def classify(graph, x):
    features = graph.apply(ops.Mean((1, 2)), x)
    graph.output("y", layer(graph, ops.FullyConnected(), features, (1000, x.shape[3]), 1000))
    return graph


def resnet18():
    graph = delegate.Graph()
    x = convolve(graph, graph.input("x", IMAGE, "float32"), 64, 7, 2, Activation.RELU)
    x = graph.apply(ops.MaxPool((3, 3), stride=(2, 2), padding="same"), x)
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = channels // x.shape[3]
        shortcut = x if stride == 1 else convolve(graph, x, channels, 1, stride)
        y = convolve(graph, convolve(graph, x, channels, 3, stride, Activation.RELU), channels, 3)
        x = graph.apply(ops.Add(activation=Activation.RELU), y, shortcut)
    return classify(graph, x)


def mobilenet_v2():
    graph = delegate.Graph()
    x = convolve(graph, graph.input("x", IMAGE, "float32"), 32, 3, 2, Activation.RELU6)
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for channels, blocks, first_stride in stages:
        for stride in (first_stride, *[1] * (blocks - 1)):
            y = x if channels == 16 else convolve(graph, x, 6 * x.shape[3], 1, 1, Activation.RELU6)
            depthwise = ops.DepthwiseConv2D(stride=(stride, stride), padding="same", activation=Activation.RELU6)
            y = convolve(graph, layer(graph, depthwise, y, (1, 3, 3, y.shape[3]), y.shape[3]), channels, 1)
            x = graph.apply(ops.Add(), x, y) if x.shape == y.shape else y
    return classify(graph, convolve(graph, x, 1280, 1, 1, Activation.RELU6))


def milliseconds(action):
    """The median over a second, after a third of one to raise the clocks."""
    for duration in (0.3, 1):
        times, end = [], time.perf_counter() + duration
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            action()
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def pytorch_milliseconds(name):
    """Eager mode with TF32 off, and cuDNN free to search for its fastest algorithms."""
    import torch
    import torchvision

    if not torch.cuda.is_available():
        return float("nan")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model, image = torchvision.models.get_model(name).cuda().eval(), torch.randn(1, 3, 224, 224).pin_memory()
    with torch.inference_mode():
        return milliseconds(lambda: model(image.cuda(non_blocking=True)).cpu())


def time_graph(build, options, profile):
    graph, inputs = build(), {"x": rng.standard_normal(IMAGE, np.float32)}
    start = time.perf_counter()
    network = delegate.load(graph, ["GpuAcc"], **options)
    result = network.run(inputs)["y"]
    ready = time.perf_counter() - start
    expected = delegate.load(graph, ["CpuRef"]).run(inputs)["y"]
    line = f"{build.__name__:40} {milliseconds(lambda: network.run(inputs)):9.3f} ms, ready in {ready:.1f} s"
    line += f", error {np.linalg.norm(result - expected) / np.linalg.norm(expected):.0e}"
    ((_, timings),) = network.profile(inputs)
    if importlib.util.find_spec("torchvision"):
        line += f"; PyTorch {pytorch_milliseconds(build.__name__):.3f} ms"
    print(line, flush=True)
    for timing in timings if profile else ():
        print(f"    {timing.label:10} {1e6 * timing.seconds:9.1f} us {timing.macs / 1e6:8.1f} MMAC")


def started(path, delegates):
    interpreter = Interpreter(str(path), experimental_delegates=delegates, num_threads=1)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], rng.uniform(0, 16, detail["shape"]).astype(detail["dtype"]))
    interpreter.invoke()
    return interpreter


def time_model(path, options):
    start = time.perf_counter()
    interpreter = started(path, [delegate.Delegate(["GpuAcc"], **options)])
    ready = time.perf_counter() - start
    ours, theirs = (milliseconds(each.invoke) for each in (interpreter, started(path, [])))
    print(f"{path.stem:40} {ours:9.3f} ms, ready in {ready:.1f} s; XNNPACK on one thread {theirs:.3f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--no-tests", action="store_true", help="only time")
    parser.add_argument("--profile", action="store_true", help="list the kernels of the two built-in networks")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="a delegate option")
    args = parser.parse_args()
    logging.basicConfig(format="    %(message)s", stream=sys.stdout)
    logging.getLogger("delegate").setLevel(logging.INFO)  # it tells the launches and the bytes moved of each run
    options = dict(option.split("=", 1) for option in args.option)
    device = create_backend("GpuAcc", Options.parse(options)).device
    print(device.compiler.identity, flush=True)
    status = 0
    if not args.no_tests:
        tests = ("tests/test_conformance.py", "tests/gpuacc")
        command = [sys.executable, "-m", "pytest", "-q", "--numprocesses=auto", "--backend=GpuAcc", *tests]
        status = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYOPENCL_CTX": device.name}).returncode
    for build in (resnet18, mobilenet_v2):
        time_graph(build, options, args.profile)
    for path in args.models:
        time_model(path, options)
    return status


if __name__ == "__main__":
    sys.exit(main())
