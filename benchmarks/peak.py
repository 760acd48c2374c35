"""Measure how near CpuAcc comes to the core's peak, on one thread.

    python benchmarks/peak.py FOLDER ... [--match resnet18]

The peak is a loop of nothing but the target's dot instruction, which takes turns with the model. A file whose name ends
in `int8` is set against the 8-bit instruction, and any other against the float one. Winograd's method saves products
that are still counted, and AMX is faster than that instruction, so a share can pass 100%.
"""

import harness
import numpy as np

from delegate import Delegate, tools
from delegate.backend.machine_code import MappedCode, compile_image
from delegate_backends.cpuacc.codegen.instructions import choose_dot
from delegate_backends.cpuacc.codegen.vector import FLOAT32, INT8, INT32, Code
from delegate_backends.cpuacc.runtime.executable import KernelFunction
from delegate_backends.cpuacc.target import chosen_target

TURNS = 200_000
SUMS = 12  # enough to hide the instruction's latency, and few enough for the registers of any target


def peak_loop(is_8_bit):
    """A function to time, and its number of products. Each sum is its own weight, so that nothing can be hoisted."""
    target = chosen_target()
    code, dot = Code(target), choose_dot(target, *((INT8, INT32) if is_8_bit else (FLOAT32, FLOAT32)))
    products = target.lanes * dot.group
    x = code.scratch(dot.input, products).load(products)
    places = [code.scratch(dot.accumulator, target.lanes) for _ in range(SUMS)]
    with code.loop(code.begin, code.end, carry=[place.load(target.lanes) for place in places]) as loop:
        loop.carried = [dot.accumulate(total, x, total.bitcast(dot.weight).part(0, products)) for total in loop.carried]
    for place, total in zip(places, loop.carried, strict=True):
        place.store(total)
    image, (offsets,) = compile_image([code.source()], target.machine)
    mapped, scratch = MappedCode(image), np.zeros(code.scratch_bytes, np.uint8)

    def run():
        KernelFunction(mapped.address + offsets["kernel"])(0, 0, TURNS, scratch.ctypes.data)

    return run, TURNS * SUMS * products


def main():
    parser = harness.argument_parser(__doc__)
    arguments = parser.parse_args()
    if arguments.threads != 1:
        parser.error("the peak is that of one core")
    harness.print_heading(["Model", "ms", "GMAC/s", "Peak, GMAC/s", "Share"], 1)
    for path in harness.find_models(arguments):
        macs = sum(step.macs for step in tools.profile(path, runs=1).steps)
        loop, loop_macs = peak_loop(path.stem.endswith("int8"))
        seconds = harness.interleaved_seconds({"model": harness.Runner(path, 1, Delegate()).invoke, "loop": loop}, 1)
        rate, peak = macs / seconds["model"] / 1e9, loop_macs / seconds["loop"] / 1e9
        harness.print_row(
            [path.stem, f"{1e3 * seconds['model']:.3g}", f"{rate:.0f}", f"{peak:.0f}", f"{rate / peak:.0%}"]
        )


if __name__ == "__main__":
    main()
