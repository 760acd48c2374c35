"""Measure what CpuAcc costs besides running: loading, memory, resizing and larger batches.

    python benchmarks/startup.py FOLDER ... [--threads 2]

Each model is loaded in two new processes, with an empty cache and then with a filled one. Both run a model of one op
first; that fixed cost is reported apart. The table is Markdown:

  Cold, Warm  seconds from the file's name to the first answer
  Memory      the growth of resident memory by then, in the warm process, with the mapped file
  Budget      twice the weights (the file's size), plus the arena that was planned, plus 20 MB
  Resize      for a model with open axes: the longest time to get ready for new extents, once it has seen a few,
              and how many kernels those compiled
  Batch 10    the time per item over that at batch 1, for a model that takes a batch
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import psutil

MB = 1e6
SLACK_BYTES = 20 * MB
BATCH = 10
SEEN, NEW = (7, 21, 34, 48), (25, 41, 61)  # what is added to each open axis


def write_one_op_model(path, threads):
    """With threads, it is large enough to start their pool."""
    from ai_edge_litert.schema_py_generated import AddOptionsT

    from delegate.testing import Kind, Model

    model, kind = Model(), Kind.of("float32")
    x = model.input((1 << 20 if threads > 1 else 4,), kind)
    model.op("ADD", [x, x], kind, AddOptionsT()).shape = x.shape
    path.write_bytes(model.serialize())


def load(path, threads):
    """The runner, the seconds that it took and the bytes that it added. The first call imports."""
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    from delegate import Delegate

    runner = harness.Runner(path, threads, Delegate(["CpuAcc"]))
    return runner, time.perf_counter() - start, psutil.Process().memory_info().rss - before


def arena_bytes():
    """Of every partition that is loaded."""
    from delegate.tflite.callbacks import callbacks

    networks = [kernel.current.network for kernel in callbacks()._kernels.values() if kernel.current]
    return sum(stage.workload.arena.nbytes for network in networks for stage in network.stages)


def resizing(runner, cache):
    details = runner.interpreter.get_input_details()
    opened = [[axis and extent < 0 for axis, extent in enumerate(each["shape_signature"])] for each in details]
    if not any(map(any, opened)):
        return None

    def seconds_with(extra):
        shapes = [
            [extent + extra * is_open for extent, is_open in zip(each["shape"], axes, strict=True)]
            for each, axes in zip(details, opened, strict=True)
        ]
        return harness.seconds_of(runner.resize, shapes) - harness.seconds_of(runner.invoke)

    for extra in SEEN:
        seconds_with(extra)
    known = set(cache.iterdir())
    return f"{max(map(seconds_with, NEW)):.2f} s, {len(set(cache.iterdir()) - known)} compiled"


def batch_growth(path, threads):
    one, many = load(path, threads)[0], load(path, threads)[0]
    shapes = [array.shape for array in one.inputs.values()]
    if any(shape[:1] != (1,) for shape in shapes):
        return None
    many.resize([(BATCH, *shape[1:]) for shape in shapes])
    if any(list(each["shape"][:1]) != [BATCH] for each in many.interpreter.get_output_details()):
        return None
    seconds = harness.interleaved_seconds({1: one.invoke, BATCH: many.invoke}, threads)
    return f"{seconds[BATCH] / BATCH / seconds[1]:.2f}×"


def if_it_resizes(path, function, *arguments):
    try:
        return function(*arguments)
    except (RuntimeError, ValueError) as error:
        print(f"{path.stem}: no {function.__name__.replace('_', ' ')}: {harness.first_line(error)}", file=sys.stderr)
        return None


def measure(path, one_op, cache, threads, warm):
    os.environ["DELEGATE_CACHE_DIR"] = str(cache)
    _first, fixed_seconds, fixed_bytes = load(one_op, threads)  # kept, so that the model cannot reuse its memory
    earlier_arena = arena_bytes()
    runner, seconds, growth = load(path, threads)
    result = {"fixed_seconds": fixed_seconds, "fixed_bytes": fixed_bytes, "seconds": seconds, "growth": growth}
    if warm:
        result["arena"] = arena_bytes() - earlier_arena
        result["resize"] = if_it_resizes(path, resizing, runner, cache)
        result["batch"] = if_it_resizes(path, batch_growth, path, threads)
    return result


def print_model(path, cold, warm):
    weights = path.stat().st_size
    sizes = (weights, warm["arena"], warm["growth"], 2 * weights + warm["arena"] + SLACK_BYTES)
    seconds = [f"{each['seconds']:.2f}" for each in (cold, warm)]
    harness.print_row([path.stem, *seconds, *(f"{size / MB:.1f}" for size in sizes), warm["resize"], warm["batch"]])


def main():
    arguments = harness.argument_parser(__doc__).parse_args()
    paths, threads, results = harness.find_models(arguments), arguments.threads, []
    sizes = [f"{name}, MB" for name in ("Weights", "Arena", "Memory", "Budget")]
    harness.print_heading(["Model", "Cold, s", "Warm, s", *sizes, "Resize", f"Batch {BATCH}"], threads)
    with tempfile.TemporaryDirectory() as folder:
        one_op = Path(folder, "add.tflite")
        write_one_op_model(one_op, threads)
        for index, path in enumerate(paths):
            cache = Path(folder, str(index))
            try:
                pair = [harness.in_new_process(measure, path, one_op, cache, threads, warm) for warm in (False, True)]
            except (RuntimeError, ValueError) as error:
                print(f"{path.stem}: {harness.first_line(error)}", file=sys.stderr)
                continue
            results.append(pair)
            print_model(path, *pair)
    for name, runs in zip(("an empty", "a filled"), zip(*results, strict=True), strict=False):
        seconds, growth = (statistics.median(run[key] for run in runs) for key in ("fixed_seconds", "fixed_bytes"))
        print(f"\nFixed cost with {name} cache, imports included: {seconds:.2f} s and {growth / MB:.0f} MB.")
    return 0 if len(results) == len(paths) else 1


if __name__ == "__main__":
    sys.exit(main())
