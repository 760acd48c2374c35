"""`delegate bench`: times each backend beside XNNPACK or ONNX Runtime."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...backend import Options, available_backends
from ...errors import ExecutionError
from ...graph import Array
from ...runtime.drawing import HOST
from ...tflite.run.delegate import DEFAULT_BACKENDS
from ..files import File
from ..job import Job, as_job
from ..models.onnx_model import ONNX_RUNTIME, AnySession, OnnxModel, inspector_for
from .footprint import measure_footprint
from .inference import count_placement

BASELINE = "XNNPACK"
_ROUNDS = 10
_LEVEL = 1.05  # ratios closer to 1 than this are within the noise of most machines


@dataclass(frozen=True)
class Measurement:
    """The timings of one backend, or of the baseline."""

    name: str
    placement: dict[str, int]
    runs: int
    median_seconds: float
    p90_seconds: float
    speedup: float | None
    """The baseline's median time divided by this one's. The baseline is XNNPACK or ONNX Runtime."""
    first_load_seconds: float
    """The time to the first result in this process, including compiling whatever the cache lacked."""
    load_seconds: float | None
    """The same in a new process, once the cache is filled."""
    memory_bytes: int | None
    """The growth of that process's resident memory."""


@dataclass(frozen=True)
class Benchmark:
    """The result of `bench`."""

    threads: int
    measurements: list[Measurement]
    verdicts: list[str]


def bench(
    model: Job | File, backends: Sequence[str] | str = (), *, seconds: float = 1.0, **options: object
) -> Benchmark:
    """Time each backend on its own, for about `seconds`. The default is all but CpuRef, which would take minutes.

    The backends and the baseline are timed in alternation, so that changes in the machine's speed affect all alike.
    """
    job, parsed = as_job(model), Options.parse({"backends": backends, **options})
    threads = parsed.number_of_threads or 1
    names = parsed.backends or [name for name in available_backends() if name != "CpuRef"] or DEFAULT_BACKENDS
    ours = [inspector_for(job.model, [name], **options) for name in names]
    peer = ONNX_RUNTIME if isinstance(job.model, OnnxModel) else BASELINE
    delegates = {peer: None, **{delegate.first_backend: delegate for delegate in ours}}
    sessions, first_loads, verdicts = {}, {}, []
    for name, delegate in delegates.items():
        start = time.perf_counter()
        try:
            sessions[name], _ = job.start(delegate, threads)
        except ExecutionError as error:
            if delegate:
                raise
            alone = "TFLite alone" if peer == BASELINE else peer
            verdicts.append(f"{alone} cannot run this model, so there is nothing to compare with: {error}")
        first_loads[name] = time.perf_counter() - start
    samples: dict[str, list[float]] = {name: [] for name in sessions}
    inputs = job.inputs()
    for _ in range(_ROUNDS):
        for name, session in sessions.items():
            samples[name] += _sample(session, inputs, seconds / _ROUNDS)
    measurements = []
    for name, times in samples.items():
        delegate = delegates[name]
        median, p90 = np.percentile(times, [50, 90]).tolist()
        speedup = float(np.median(samples[peer])) / median if peer in samples else None
        placement = count_placement(delegate.report()) if delegate else {}
        footprint = measure_footprint(job, delegate.options if delegate else None, threads)
        measurements.append(
            Measurement(name, placement, len(times), median, p90, speedup, first_loads[name], *footprint)
        )
        if delegate and speedup:
            verdicts.append(verdict(name, speedup, placement, peer))
    return Benchmark(threads, measurements, verdicts)


def verdict(name: str, speedup: float, placement: Mapping[str, int], peer: str = BASELINE) -> str:
    """One sentence that compares a backend's speed with the baseline's."""
    if name not in placement:
        return f"{name} took no node of this model, so its time is TFLite's own; `delegate explain` says why."
    left = f"; {placement[HOST]} of {sum(placement.values())} nodes stay with TFLite" if HOST in placement else ""
    if speedup >= _LEVEL:
        return f"{name} is faster than {peer}: {speedup:.2f}× its speed{left}."
    if speedup <= 1 / _LEVEL:
        return f"{name} is slower than {peer}: it takes {1 / speedup:.2f}× as long{left}."
    return f"{name} is level with {peer}{left}."


def _sample(session: AnySession, inputs: Mapping[str, Array], seconds: float) -> list[float]:
    """Time runs for `seconds`. The first is dropped as a warm-up, unless it is the only one."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        session.feed(inputs)  # the interpreter may reuse an input's memory during a run
        start = time.perf_counter()
        session.invoke()
        times.append(time.perf_counter() - start)
    return times[1:] or times
