"""Measure language models under CompiledModel, beside XNNPACK and the memory's bandwidth.

    python benchmarks/language_models.py FOLDER ... [--threads 2] [--llama-bench PROGRAM --gguf FILE ...]

It needs the extra `[text]`, and models with the signatures that examples/generate_text.py takes. Pairs are XNNPACK's
figure and then ours. The two take turns at each step.

  Prefill   tokens a second, over a prompt of 1,024
  Early     tokens a second of decoding, after 128 tokens
  Late      the same after 1,024
  Share     of the bandwidth that early decoding uses, if it reads the whole file and the filled part of the cache once
  Memory    the peak resident megabytes of a process that does all this alone, with a filled cache of compiled code

The bandwidth is that of a loop which only reads, and it takes its turns too. It reads in one place or in eight at once,
whichever this CPU does faster.
"""

import json
import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuOptions, Options

import delegate
from delegate.backend.machine_code import MappedCode, compile_image
from delegate_backends.cpuacc.codegen import memory
from delegate_backends.cpuacc.codegen.vector import INT32, Code
from delegate_backends.cpuacc.runtime.executable import KernelFunction
from delegate_backends.cpuacc.target import chosen_target

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from generate_text import DECODE, LanguageModel

PROMPT, EARLY, STEPS = 1024, 128, 24
READ_BYTES, STREAMS, LINE = 256 << 20, (1, 8), 16


def reading_loop(threads, streams):
    """A function that reads READ_BYTES, in this many places at once."""
    code, length = Code(chosen_target()), READ_BYTES // 4 // streams - 7 * LINE
    data = code.scratch(INT32, 0)
    with code.loop(code.begin, code.end, LINE, [code.constant(0, INT32, LINE)]) as loop:
        for stream in range(streams):
            place = data.moved(loop.index).moved(stream * length)
            memory.prefetch(place.moved(64 // streams * LINE))
            loop.carried = [loop.carried[0] | place.load(LINE)]
    data.store(loop.carried[0])
    image, (offsets,) = compile_image([code.source()], code.target.machine)
    mapped, array, pool = MappedCode(image), np.ones(READ_BYTES // 4, np.int32), ThreadPoolExecutor(threads)

    def read(part):
        first, end = (length // LINE * edge // threads * LINE for edge in (part, part + 1))
        KernelFunction(mapped.address + offsets["kernel"])(0, first, end, array.ctypes.data)

    return lambda: list(pool.map(read, range(threads)))


def open_model(path, threads, ours):
    if ours:
        return LanguageModel(delegate.compiled_model(path, number_of_threads=threads), PROMPT + STEPS)
    options = Options(cpu_options=CpuOptions(num_threads=threads))
    return LanguageModel(CompiledModel.from_file(str(path), options=options), PROMPT + STEPS)


def tokens_a_second(models, between_turns=lambda: None):
    """For each phase, a figure for each model."""

    def rates(key, count, firsts):
        seconds = []
        for first in firsts:
            seconds.append([harness.seconds_of(model.run, key, [100] * count, first) for model in models])
            between_turns()
        return count / np.median(seconds, axis=0)

    key, width = min(models[0].widths.items(), key=lambda item: abs(item[1] - EARLY))
    prefill = rates(key, width, range(0, PROMPT, width))
    return [prefill, *(rates(DECODE, 1, range(first, first + STEPS)) for first in (EARLY, PROMPT))]


def peak_megabytes(path, threads, ours):
    tokens_a_second([open_model(path, threads, ours)])
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def speeds(path, threads):
    models, seconds = [open_model(path, threads, ours) for ours in (False, True)], []
    loops = (reading_loop(threads, streams) for streams in STREAMS)
    read = min(loops, key=lambda loop: statistics.median(harness.seconds_of(loop) for _ in range(7)))
    rates = tokens_a_second(models, lambda: seconds.append(harness.seconds_of(read)))
    cache = (x for name, x in models[0].details[DECODE].items() if name in models[0].outputs[DECODE])
    cache_bytes = sum(np.prod(x["shape"]) * np.dtype(x["dtype"]).itemsize for x in cache)
    step_bytes = path.stat().st_size + cache_bytes * (EARLY + STEPS / 2) / models[0].capacity
    bandwidth = READ_BYTES / statistics.median(seconds)
    return rates, rates[1] * step_bytes / bandwidth, bandwidth


def llama_cpp(program, path, threads):
    def rate(*arguments):
        command = [program, "-m", path, "-t", threads, "-r", 3, "-o", "json", *arguments]
        (result,) = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
        return result["avg_ts"]

    decoding = (rate("-p", 0, "-n", STEPS, "-d", depth) for depth in (EARLY, PROMPT))
    return [rate("-p", PROMPT, "-ub", EARLY, "-n", 0), *decoding]


def main():
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--llama-bench", help="llama.cpp's program of that name, built for this CPU")
    parser.add_argument("--gguf", nargs="*", default=[], type=Path, help="the same model, for llama.cpp")
    arguments = parser.parse_args()
    threads = arguments.threads
    harness.print_heading(["Model", "Prefill", "Early", "Late", "Share", "Of GB/s", "Memory"], threads)
    for path in harness.find_models(arguments):
        rates, shares, bandwidth = harness.in_new_process(speeds, path, threads)
        megabytes = [harness.in_new_process(peak_megabytes, path, threads, ours) for ours in (False, True)]
        cells = [f"{theirs:.0f}, {ours:.0f}" for theirs, ours in (*rates, megabytes)]
        cells[3:3] = ", ".join(f"{share:.0%}" for share in shares), f"{bandwidth / 1e9:.0f}"
        harness.print_row([path.stem, *cells])
    for path in arguments.gguf:
        rates = llama_cpp(arguments.llama_bench, path, threads)
        harness.print_row([f"llama.cpp, {path.stem}", *(f"{rate:.0f}" for rate in rates), None, None, None])


if __name__ == "__main__":
    main()
