"""`delegate run`: what does the model answer?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..graph import Array
from ..runtime.drawing import HOST
from ..tflite import NodeReport
from ..tflite.delegate import DEFAULT_BACKENDS
from ..tflite.inspectable import InspectableDelegate
from .arrays import save_arrays
from .files import File
from .job import Job, as_job
from .labels import read_labels


@dataclass(frozen=True)
class Class:
    index: int
    score: float
    label: str | None


@dataclass(frozen=True)
class Output:
    """The statistics and the scores are real numbers, even where the output is quantised."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    minimum: float | None = None
    maximum: float | None = None
    top: list[Class] = field(default_factory=list)


@dataclass(frozen=True)
class Inference:
    signature: str | None
    inputs: dict[str, str]
    """Where each came from, and what was done to it."""
    placement: dict[str, int]
    outputs: list[Output]
    arrays: dict[str, Array] = field(repr=False)
    """The outputs as the model stores them."""

    def save(self, path: File) -> None:
        """Write the outputs to a .npz file."""
        save_arrays(path, self.arrays)


def run(
    model: Job | File,
    backends: Sequence[str] | str = DEFAULT_BACKENDS,
    *,
    labels: File | None = None,
    top: int = 5,
    **options: object,
) -> Inference:
    """Run once. An output that is one vector, or whose last axis fits the labels, is ranked as class scores."""
    job, delegate = as_job(model), InspectableDelegate(backends, **options)
    _, arrays = job.start(delegate)
    reals = {port.name: port.dequantize(arrays[port.name]) for port in job.model.outputs}
    scores = {name: np.squeeze(real) for name, real in reals.items() if real.dtype.kind in "iuf" and real.size > 1}
    known = {} if labels is None else read_labels(labels, {each.shape[-1] for each in scores.values()})
    outputs = []
    for name, real in reals.items():
        ranked: list[Class] = []
        if name in scores and (scores[name].shape[-1] in known if known else scores[name].ndim == 1):
            ranked = _rank(scores[name], known.get(scores[name].shape[-1], {}), top)
        low, high = (float(real.min()), float(real.max())) if real.size and real.dtype.kind in "biuf" else (None, None)
        outputs.append(Output(name, arrays[name].dtype.name, real.shape, low, high, ranked))
    return Inference(job.model.signature, job.notes, count_placement(delegate.report()), outputs, arrays)


def count_placement(report: Iterable[NodeReport]) -> dict[str, int]:
    """How many nodes each backend has, and how many stay with TFLite."""
    return dict(Counter(node.backend or HOST for node in report).most_common())


def _rank(scores: Array, labels: dict[int, str], top: int) -> list[Class]:
    """Scores for several frames or pixels are averaged."""
    mean = scores.reshape(-1, scores.shape[-1]).mean(axis=0, dtype=np.float64)
    order = np.argsort(-mean, kind="stable")[:top].tolist()
    return [Class(index, float(mean[index]), labels.get(index)) for index in order]
