"""Load time and memory, each measured in a new process, where nothing is left over from another backend."""

from __future__ import annotations

import dataclasses
import pickle
import subprocess
import sys
import time
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

import psutil

from ...backend import Options
from ...backend.registry import ENTRY_POINT_GROUP
from ...errors import ExecutionError
from ...graph import Array
from ...tflite import Delegate
from ..job import Job
from ..models.onnx_model import AnyModel, AnySession, OnnxModel, open_model


def measure_footprint(job: Job, options: Options | None, threads: int) -> tuple[float, int] | tuple[None, None]:
    """The seconds to the first result, and the growth of resident memory. No `options` means the baseline.

    Returns (None, None) for a backend that is registered only in this process.
    """
    installed = {name.lower() for name in entry_points(group=ENTRY_POINT_GROUP).names}
    if options and not installed.issuperset(name.lower() for name in options.backends):
        return None, None
    request = (job.model.path, job.model.signature, job.inputs(), options and dataclasses.asdict(options), threads)
    command = [sys.executable, "-c", f"import {__name__} as module; module.serve()"]
    with job.progress("Measuring load time and memory"):
        done = subprocess.run(command, input=pickle.dumps(request), capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise ExecutionError(f"{job.model.path}: loading it in a new process failed: {cause}")
    seconds, growth = done.stdout.split()[-2:]
    return float(seconds), int(growth)


def serve() -> None:
    """The child process: read a request from standard input, and print the two figures."""
    path, signature, *rest = pickle.load(sys.stdin.buffer)
    print("", *_load(open_model(path, signature), *rest))


def _load(
    model: AnyModel, inputs: Mapping[str, Array], options: dict[str, Any] | None, threads: int
) -> tuple[float, int]:
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    shapes = {name: array.shape for name, array in inputs.items()}
    session: AnySession
    if isinstance(model, OnnxModel):
        session = model.open(shapes, Options.parse(options) if options else None, threads)
    else:
        session = model.open(shapes, Delegate(**options) if options else None, threads)
    session.run(inputs)
    return time.perf_counter() - start, psutil.Process().memory_info().rss - before
