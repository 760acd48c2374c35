"""Times random layers beside the stock runtime, which is LiteRT with XNNPACK or ONNX Runtime, and lists the worst.

python benchmarks/layers.py --seed 1 --count 300 [--threads 2] [--match resize,onnx_pooling] [--only 17]
"""

import argparse
import statistics
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from harness import first_line, interleaved_seconds, print_heading, print_row
from random_layers import FAMILIES, Draw

import delegate
import delegate.onnx
from delegate.testing.model import Model

ROUND_SECONDS = 0.004
LEAST_SECONDS = 10e-6  # a shorter run mostly measures the call


class Timing(NamedTuple):
    speed: float
    stock_seconds: float
    number: int
    family: str
    description: str


def tflite_runs(build, draw, threads):
    """The layer's description, and functions that run it with the stock runtime and with ours."""
    model = Model()
    description = build(draw, model)
    content, inputs = model.serialize(), model.random_inputs()

    def invoker(*delegates):
        interpreter = Interpreter(model_content=content, experimental_delegates=list(delegates), num_threads=threads)
        interpreter.allocate_tensors()
        for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], values)
        return interpreter.invoke

    return description, invoker(), invoker(delegate.Delegate(backends=["CpuAcc"]))


def onnx_runs(build, draw, threads):
    proto, description = build(draw)
    options, rng = onnxruntime.SessionOptions(), np.random.default_rng(0)
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    network = delegate.load(delegate.onnx.load(proto), ["CpuAcc"], number_of_threads=threads)
    inputs = {x.name: rng.standard_normal(x.shape, np.float32) for x in session.get_inputs()}
    return description, lambda: session.run(None, inputs), lambda: network.run(inputs)


def measure(seed, number, family, threads):
    runs = onnx_runs if family.startswith("onnx") else tflite_runs
    description, stock, ours = runs(FAMILIES[family], Draw(f"{seed} {number}"), threads)
    seconds = interleaved_seconds({"stock": stock, "ours": ours}, threads, ROUND_SECONDS)
    return Timing(seconds["stock"] / seconds["ours"], seconds["stock"], number, family, description)


def print_summary(timings, threads):
    by_family = defaultdict(list)
    for timing in sorted(timings, key=lambda timing: timing.family.partition("_")[2]):
        by_family[timing.family.partition("_")[2].replace("_", " ")].append(timing.speed)
    print_heading(["Family", "Layers", "Geometric mean", "Worst", "Under 1×", "Under 0.8×"], threads, ["onnxruntime"])
    for family, speeds in (*by_family.items(), ("all", [timing.speed for timing in timings])):
        ratios = (f"{ratio:.2f}×" for ratio in (statistics.geometric_mean(speeds), min(speeds)))
        under = (str(sum(speed < limit for speed in speeds)) for limit in (1, 0.8))
        print_row([family.capitalize(), str(len(speeds)), *ratios, *under])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--match", default="", help="parts of the names of families, separated by commas")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the layers to run")
    parser.add_argument("--worst", type=int, default=20, help="how many layers to list")
    arguments = parser.parse_args()
    command = f"python benchmarks/layers.py --seed {arguments.seed} --threads {arguments.threads} --only"
    timings, failures = [], 0
    for number in arguments.only or range(arguments.count):
        family = list(FAMILIES)[number % len(FAMILIES)]
        if any(part in family for part in arguments.match.split(",")):
            try:
                timings.append(measure(arguments.seed, number, family, arguments.threads))
            except (RuntimeError, delegate.DelegateError) as error:
                failures += 1
                print(f"{family} failed: {first_line(error)}\n    {command} {number}")
    timings = [timing for timing in timings if arguments.only or timing.stock_seconds > LEAST_SECONDS]
    for speed, stock_seconds, number, _, description in sorted(timings)[: arguments.worst]:
        print(f"{speed:.2f}× of {stock_seconds * 1e6:.0f} µs: {description}\n    {command} {number}")
    if timings:
        print_summary(timings, arguments.threads)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
