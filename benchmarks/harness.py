"""What the CPU benchmarks share: finding models, opening them, timing them, and printing tables."""

import argparse
import json
import multiprocessing
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

ROUNDS = 5
ROUND_SECONDS = 0.04
SETTLING_SECONDS = 0.005


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="folders of .tflite files")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--match", default="", help="parts of file names, separated by commas")
    return parser


def find_models(arguments):
    paths = sorted(path for folder in arguments.folders for path in folder.glob("*.tflite"))
    paths = [path for path in paths if any(part in path.stem for part in arguments.match.split(","))]
    if not paths:
        raise SystemExit(f"no .tflite file to run in {', '.join(map(str, arguments.folders))}")
    return paths


def in_new_process(function, *arguments):
    """A crash there is a BrokenProcessPool here, which is a RuntimeError."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def manifest_shapes(path):
    """A manifest.json beside a model may shape its first input: [{"file": "x.tflite", "input_shape": [1, 8]}]."""
    manifest = path.with_name("manifest.json")
    entries = json.loads(manifest.read_text(encoding="utf-8")) if manifest.exists() else []
    return [entry["input_shape"] for entry in entries if entry["file"] == path.name and "input_shape" in entry]


def allocate(interpreter, shapes):
    for detail, shape in zip(interpreter.get_input_details(), shapes, strict=False):
        interpreter.resize_tensor_input(detail["index"], shape)
    interpreter.allocate_tensors()


class Runner:
    """A model that has run once on random data. Without a delegate, XNNPACK runs it."""

    def __init__(self, path, threads, delegate=None):
        self.interpreter = Interpreter(
            str(path), experimental_delegates=[delegate] if delegate else [], num_threads=threads
        )
        self.invoke = self.interpreter.invoke
        self.resize(manifest_shapes(path))

    def resize(self, shapes):
        """Give the first inputs these shapes, and run once."""
        interpreter, rng = self.interpreter, np.random.default_rng(0)
        allocate(interpreter, shapes)
        self.inputs = {}
        for detail in interpreter.get_input_details():
            self.inputs[detail["name"]] = _random(detail["shape"], np.dtype(detail["dtype"]), rng)
            interpreter.set_tensor(detail["index"], self.inputs[detail["name"]])
        self.invoke()


def _random(shape, dtype, rng):
    """Wide integers tend to be indices, and short vectors features between 0 and 1."""
    if dtype.kind not in "iu":
        return np.asarray(rng.uniform(-1 if np.prod(shape) > 32 else 0, 1, shape), dtype)
    low, high = (1, 15) if dtype.itemsize > 2 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)


def interleaved_seconds(functions, threads, round_seconds=ROUND_SECONDS):
    """The median time of each. They take turns, so that a machine that changes speed treats them alike."""
    medians = {name: [] for name in functions}
    for _ in range(ROUNDS):
        for name, function in functions.items():
            if threads > 1:
                wait_until_idle()
            times, deadline = [], time.perf_counter() + round_seconds
            while len(times) < 2 or time.perf_counter() < deadline:
                times.append(seconds_of(function))
            medians[name].append(statistics.median(times[1:]))  # the first run fills the caches
    return {name: statistics.median(each) for name, each in medians.items()}


def wait_until_idle():
    """A runtime's threads spin after its last run, and would take a core from the next runtime."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(SETTLING_SECONDS)
        if time.process_time() - before < SETTLING_SECONDS / 10:
            return


def seconds_of(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def print_heading(columns, threads, packages=()):
    from delegate.backend import Options, create_backend

    target = create_backend("CpuAcc", Options()).describe()["target"]
    versions = ", ".join(f"{name} {version(name)}" for name in ("ai-edge-litert", *packages))
    print(f"{target}; threads: {threads}; Python {platform.python_version()}, {versions}\n")
    print_row(columns)
    print("|---|" + "--:|" * (len(columns) - 1))


def print_row(cells):
    print("|", " | ".join("–" if cell is None else cell for cell in cells), "|", flush=True)


def first_line(error):
    return str(error).strip().partition("\n")[0]
