"""`delegate profile`: times each kernel and each transfer."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ...runtime.diagnostics import StepKey
from ...tflite.run.delegate import DEFAULT_BACKENDS
from ..files import File, blaming
from ..job import Job, as_job
from ..models.onnx_model import inspector_for
from .inference import count_placement


@dataclass(frozen=True)
class Step:
    """A kernel with the nodes that were fused into it, or a transfer. The figures are for one run of the model."""

    backend: str
    partition: str
    """The name of the partition's first node."""
    label: str
    nodes: tuple[str, ...]
    transfer: bool
    calls: int
    seconds: float
    macs: int
    gmacs_per_second: float | None


@dataclass(frozen=True)
class Breakdown:
    """The result of `profile`."""

    runs: int
    placement: dict[str, int]
    steps: list[Step]
    """In the order in which they run, each with its median time."""
    compute_seconds: float
    transfer_seconds: float
    other_seconds: float
    """The time of the nodes that TFLite runs, plus the overhead of measuring."""

    def save_trace(self, path: File) -> None:
        """Write the steps end to end in Chrome's trace format, which Perfetto opens."""
        events: list[dict[str, object]] = []
        tracks: dict[str, int] = {}
        start = 0.0
        for step in self.steps:
            track = tracks.setdefault(f"{step.backend} transfers" if step.transfer else step.backend, len(tracks) + 1)
            name, duration = ", ".join(step.nodes) or step.label, step.seconds * 1e6
            details = {"kernel": step.label, "calls": step.calls, "GMAC/s": step.gmacs_per_second}
            events.append(
                {"name": name, "ph": "X", "pid": 1, "tid": track, "ts": start, "dur": duration, "args": details}
            )
            start += duration
        for name, track in tracks.items():
            events.append({"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": name}})
        with blaming(path, "it cannot be written"):
            Path(path).write_text(json.dumps({"traceEvents": events}))


def profile(
    model: Job | File, backends: Sequence[str] | str = DEFAULT_BACKENDS, *, runs: int = 20, **options: object
) -> Breakdown:
    """Time each kernel and transfer of the model, as the median of `runs` runs."""
    job = as_job(model)
    delegate = inspector_for(job.model, backends, **options)
    totals = delegate.time_steps()
    session, _ = job.start(delegate)
    inputs, runs = job.inputs(), max(runs, 1)
    samples: dict[StepKey, list[float]] = defaultdict(list)
    others = []
    for _ in range(runs):
        totals.seconds.clear()
        totals.calls.clear()
        session.feed(inputs)
        start = time.perf_counter()
        session.invoke()
        others.append(time.perf_counter() - start - sum(totals.seconds.values()))
        for key, seconds in totals.seconds.items():
            samples[key].append(seconds)
    steps = [_step(key, totals.calls[key] or 1, median(seconds)) for key, seconds in samples.items()]
    compute, transfers = (sum(step.seconds for step in steps if step.transfer == kind) for kind in (False, True))
    return Breakdown(runs, count_placement(delegate.report()), steps, compute, transfers, max(median(others), 0))


def _step(key: StepKey, calls: int, seconds: float) -> Step:
    macs = key.macs * calls
    rate = macs / seconds / 1e9 if macs and seconds else None
    return Step(key.backend, key.partition, key.label, key.nodes, key.transfer, calls, seconds, macs, rate)
