"""Measure what CpuAcc costs besides running, beside XNNPACK: starting, memory, idling, resizing and larger batches.

    python benchmarks/startup.py FOLDER ... [--threads 2]

The table is Markdown. Pairs are XNNPACK's figure and then ours.

  Start     seconds for a whole process that opens the model and answers once: XNNPACK, then we with a filled cache
            (the best of three), then with an empty one
  Memory    that process's peak resident size
  Second    milliseconds until a second interpreter in one process has allocated its tensors
  Frame     milliseconds of processor time for each answer, at 30 answers a second
  Resize    for a model with open axes: the longest time to get ready for new extents, once it has seen a few
  Batch 10  the time per item over that at batch 1, for a model that takes a batch
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import harness
from ai_edge_litert.interpreter import Interpreter

from delegate import Delegate

BATCH, FRAMES = 10, 30
SEEN, NEW = (7, 21, 34, 48), (25, 41, 61)  # what is added to each open axis
ONE_ANSWER = """
import json, re, sys
from ai_edge_litert.interpreter import Interpreter
path, threads, shapes, ours = json.loads(sys.argv[1])
delegates = [__import__("delegate").Delegate()] if ours else []
interpreter = Interpreter(path, experimental_delegates=delegates, num_threads=threads)
for detail, shape in zip(interpreter.get_input_details(), shapes):
    interpreter.resize_tensor_input(detail["index"], shape)
interpreter.allocate_tensors()
for detail in interpreter.get_input_details():
    interpreter.tensor(detail["index"])().fill(1)
interpreter.invoke()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def one_answer(path, threads, ours):
    """Seconds and megabytes."""
    request = json.dumps([str(path), threads, harness.manifest_shapes(path), ours])
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", ONE_ANSWER, request], capture_output=True, check=True)
    return time.perf_counter() - start, int(done.stdout) / 1024


def second_interpreter(path, threads, ours):
    def open_another():
        delegates = [Delegate()] if ours else []
        harness.allocate(
            Interpreter(str(path), experimental_delegates=delegates, num_threads=threads), harness.manifest_shapes(path)
        )

    return statistics.median(harness.seconds_of(open_another) for _ in range(9))


def processor_time_of_a_frame(runner):
    for _ in range(3):
        runner.invoke()
    harness.wait_until_idle()
    start = time.process_time()
    for _ in range(FRAMES):
        runner.invoke()
        time.sleep(1 / FRAMES)
    return (time.process_time() - start) / FRAMES


def resizing(runner):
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
    return f"{max(map(seconds_with, NEW)):.2f}"


def batch_growth(path, threads):
    one, many = (harness.Runner(path, threads, Delegate()) for _ in range(2))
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


def in_a_running_process(path, threads):
    runners = [harness.Runner(path, threads), harness.Runner(path, threads, Delegate())]
    return [
        ", ".join(f"{1e3 * second_interpreter(path, threads, ours):.1f}" for ours in (False, True)),
        ", ".join(f"{1e3 * processor_time_of_a_frame(runner):.2f}" for runner in runners),
        if_it_resizes(path, resizing, runners[1]),
        if_it_resizes(path, batch_growth, path, threads),
    ]


def main():
    arguments = harness.argument_parser(__doc__).parse_args()
    threads, ratios = arguments.threads, []
    columns = ["Model", "Start, s", "Memory, MB", "Second, ms", "Frame, ms", "Resize, s", f"Batch {BATCH}"]
    harness.print_heading(columns, threads)
    for path in harness.find_models(arguments):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["DELEGATE_CACHE_DIR"] = cache
            cold, _ = one_answer(path, threads, ours=True)
            pairs = [[one_answer(path, threads, ours) for ours in (False, True)] for _ in range(3)]
            (plain, plain_memory), (warm, memory) = map(min, zip(*pairs, strict=True))
            rest = harness.in_new_process(in_a_running_process, path, threads)
        ratios.append((warm / plain, cold / plain))
        harness.print_row(
            [path.stem, f"{plain:.2f}, {warm:.2f}, {cold:.2f}", f"{plain_memory:.0f}, {memory:.0f}", *rest]
        )
    warm, cold = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(
        f"\nThe start takes {warm:.1f} times XNNPACK's warm (at worst {max(ratios)[0]:.1f}), and {cold:.1f} times cold."
    )


if __name__ == "__main__":
    main()
