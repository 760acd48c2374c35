"""Estimate how near CpuAcc's inner loops come to the limit of Arm cores, with LLVM's models of them. Nothing is run.

    python benchmarks/arm_estimates.py [--mca PATH]

It needs llvm-mca 17 or newer. A share is the time of a loop's multiplications alone, as many as keep the pipeline
full, over that of the whole loop. The models know nothing of caches. LLVM has none of its own for the Cortex-A76, so
that of the Neoverse N1, its twin for servers, stands in; its Cortex-A72 is a model of the A57.
"""

import argparse
import re
import subprocess
from unittest import mock

import harness
import numpy as np

from delegate import Graph, Quantization, ops
from delegate.backend.machine_code.llvm import Compiler
from delegate_backends.cpuacc import compiler
from delegate_backends.cpuacc.target import named_target

CORES = {
    "Cortex-A72": ("neon", "cortex-a72"),
    "Cortex-A76": ("neon-dot", "neoverse-n1"),
    "Neoverse N2": ("neon-i8mm", "neoverse-n2"),
}
RELU = {"padding": "same", "activation": ops.Activation.RELU6}
LAYERS = {  # the op, the image, and the weights
    "1×1, 384 to 64": (ops.Conv2D(**RELU), (1, 14, 14, 384), (64, 1, 1, 384)),
    "1×1, 24 to 144": (ops.Conv2D(**RELU), (1, 56, 56, 24), (144, 1, 1, 24)),
    "3×3, 128 to 256, stride 2": (ops.Conv2D(stride=(2, 2), **RELU), (1, 28, 28, 128), (256, 3, 3, 128)),
    "Depthwise 3×3": (ops.DepthwiseConv2D(**RELU), (1, 56, 56, 144), (1, 3, 3, 144)),
}
PRODUCTS = ("fmla", "smlal", "smlal2", "smull", "smull2", "sdot", "smmla")
TURNS = 200


def layer_graph(op, image, weights, dtype):
    graph, values = Graph(), np.random.default_rng(0).integers(-127, 128, weights)
    inner, outer = (Quantization(scale) if dtype == "int8" else None for scale in (0.01, 0.05))
    operands = graph.input("x", image, dtype, outer), graph.constant(values, dtype, inner)
    graph.output("y", graph.apply(op, *operands, quantization=outer))
    return graph


def hottest_loop(graph, target):
    """The instructions of the innermost loop with the most products."""
    with mock.patch.object(compiler, "Linker") as linker:
        compiler.compile_graph(graph, target, fast_math=False)
    step = max(linker.call_args.args[1][0].steps, key=lambda step: step.cycles)
    kernels = [step.kernel, *(argument.source for argument in step.arguments if hasattr(argument, "source"))]
    text = "".join(Compiler(target.machine).emit_assembly(kernel) for kernel in kernels)
    loops = re.findall(r"^(\.LBB\w+):((?:\n\t.*)*?\n\t\S+\t\1)$", text, re.MULTILINE)
    return max((body.strip().split("\n\t") for _, body in loops), key=lambda lines: len(products_in(lines)))


def products_in(lines):
    return [line for line in lines if line.split()[0] in PRODUCTS]


def cycles_of(lines, mca, cpu):
    command = [mca, "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={TURNS}"]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / TURNS


def estimate(lines, mca, cpu):
    products = products_in(lines)
    independent = [
        re.sub(r"v\d+", "v31", products[0]).replace("v31", f"v{n}", 1).replace("v31", "v0") for n in range(1, 25)
    ]
    limit = cycles_of(independent, mca, cpu) / len(independent) * len(products)
    return f"{limit / cycles_of(lines, mca, cpu):.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mca", default="llvm-mca", help="the program")
    mca = parser.parse_args().mca
    columns = [(core, dtype) for core in CORES for dtype in ("float32", "int8")]
    harness.print_row(["Layer", *(f"{core}, {dtype}" for core, dtype in columns)])
    print("|---|" + "--:|" * len(columns))
    for name, layer in LAYERS.items():
        loops = (
            (hottest_loop(layer_graph(*layer, dtype), named_target(CORES[core][0])), core) for core, dtype in columns
        )
        harness.print_row([name, *(estimate(lines, mca, CORES[core][1]) for lines, core in loops)])


if __name__ == "__main__":
    main()
