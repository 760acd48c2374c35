"""Time CpuAcc, with and without fast math, beside XNNPACK and, if it is installed, OpenVINO.

    python benchmarks/compare.py FOLDER ... [--threads 2] [--chart speed.svg]

Each model has a process of its own, in which they all take turns. The table is Markdown, and its ratios are
XNNPACK's time over the column's. Plain convolutional networks have geometric means of their own, since models that
XNNPACK takes only in part lift the mean of all. They are recognised by their names, which must end in their type, as in
`_int8` or `_float32`. A dash means that the runtime cannot run the model.
"""

import importlib.util
import re
import statistics
import sys
from pathlib import Path

import harness
from chart import dot_plot

import delegate

BASELINE, OURS, FAST, OPENVINO = "XNNPACK", "CpuAcc", "fast math", "OpenVINO"
PLAIN = "(mobilenet|deeplab|resnet|vww|movenet|yolo|blazeface|palm|edsr).*"
GROUPS = {
    "plain, signed int8": PLAIN + "_int8$",
    "plain, uint8": PLAIN + "_uint8$",
    "plain, float": PLAIN + "_float(16|32)$",
    "all": "",
}


def openvino_function(path, threads, inputs):
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports to its makers
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    arrays = [inputs[next(name for name in port.names if name in inputs)] for port in model.inputs]
    if model.is_dynamic() or [tuple(port.shape) for port in model.inputs] != [array.shape for array in arrays]:
        model.reshape({index: list(array.shape) for index, array in enumerate(arrays)})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY", **settings}).create_infer_request()
    request.infer(arrays)
    return lambda: request.infer(share_outputs=True)


def measure(path, threads, peers):
    """The seconds of a run, for each that can run the model."""
    runners = {
        name: harness.Runner(path, threads, delegate.Delegate(["CpuAcc"], enable_fast_math=name == FAST))
        for name in (OURS, FAST)
    }
    functions = {name: runner.invoke for name, runner in runners.items()}
    openers = {
        BASELINE: lambda: harness.Runner(path, threads).invoke,
        OPENVINO: lambda: openvino_function(path, threads, runners[OURS].inputs),
    }
    for name in peers:
        try:
            functions[name] = openers[name]()
        except Exception as error:  # OpenVINO's errors have no common base
            print(f"{path.stem}: {name} cannot run it: {harness.first_line(error)}", file=sys.stderr)
    return harness.interleaved_seconds(functions, threads)


def measure_apart(path, threads, peers):
    """A crash may be OpenVINO's, so the others get a second try."""
    try:
        return harness.in_new_process(measure, path, threads, peers)
    except (RuntimeError, ValueError) as error:
        print(f"{path.stem}: beside {' and '.join(peers)}: {harness.first_line(error)}", file=sys.stderr)
        return measure_apart(path, threads, [BASELINE]) if OPENVINO in peers else {}


def ratios_to(baseline, seconds):
    return {name: seconds[baseline] / own for name, own in seconds.items() if name != baseline and baseline in seconds}


def mean_ratio(results, name, baseline):
    """With the number of models that both can run."""
    ratios = [seconds[baseline] / seconds[name] for seconds in results if {name, baseline} <= seconds.keys()]
    return f"**{statistics.geometric_mean(ratios):.2f}×** ({len(ratios)})" if ratios else None


def main():
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--chart", type=Path, help="draw the ratios into this SVG file")
    arguments = parser.parse_args()
    paths, threads = harness.find_models(arguments), arguments.threads
    others = [OPENVINO] if importlib.util.find_spec("openvino") else []
    series, results = [OURS, FAST, *others], {}

    harness.print_heading(["Model", f"{BASELINE}, ms", f"{OURS}, ms", *series], threads, map(str.lower, others))
    for path in paths:
        seconds = results[path.stem] = measure_apart(path, threads, [BASELINE, *others])
        times = [f"{1e3 * seconds[name]:.4g}" if name in seconds else None for name in (BASELINE, OURS)]
        ratios = ratios_to(BASELINE, seconds)
        harness.print_row([path.stem, *times, *(f"{ratios[name]:.2f}×" if name in ratios else None for name in series)])
    for group, pattern in GROUPS.items():
        members = [seconds for model, seconds in results.items() if re.search(pattern, model)]
        means = [mean_ratio(members, name, BASELINE) for name in series]
        harness.print_row([f"**Geometric mean, {group}** (models)", "", "", *means])
    if lead := mean_ratio(results.values(), OURS, OPENVINO):
        print(f"\n{OURS} against {OPENVINO}, on the models that both run: {lead}")

    if arguments.chart:
        rows = {model: ratios_to(BASELINE, seconds) for model, seconds in results.items() if BASELINE in seconds}
        rows = dict(sorted(rows.items(), key=lambda row: -row[1][OURS]))
        title = f"Speed as a multiple of {BASELINE}'s, on {threads} thread{'s' * (threads > 1)}"
        arguments.chart.write_text(dot_plot(title, series, rows), encoding="utf-8")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
