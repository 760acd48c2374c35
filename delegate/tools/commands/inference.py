"""`delegate run`: runs a model and interprets its outputs."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...errors import InputError
from ...graph import Array, Shape
from ...runtime.drawing import HOST
from ...tflite import NodeReport
from ...tflite.run.delegate import DEFAULT_BACKENDS
from .. import readings
from ..files import File, blaming, refuse_to_overwrite
from ..inputs.arrays import save_arrays
from ..inputs.images import Range, channels_last, image_layout
from ..inputs.labels import LabelFile
from ..job import Job, as_job
from ..models.model import Port
from ..models.onnx_model import AnySession, inspector_for
from ..readings.boxes import Box, Boxes
from ..readings.classes import Class, Classes, Window
from ..readings.evidence import Evidence, Reading, Result
from ..readings.masks import Mask, Segment
from ..readings.points import Point, Points
from ..records import RECORD_SUFFIXES, suffix_of, write_records

THRESHOLD = 0.3


@dataclass(frozen=True)
class Output:
    """A summary of one output. Its statistics and scores are dequantised."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    minimum: float | None = None
    maximum: float | None = None
    top: list[Class] = field(default_factory=list)


@dataclass(frozen=True)
class Inference:
    """The result of `run`."""

    signature: str | None
    inputs: dict[str, str]
    """For each input, where it came from and how it was converted."""
    placement: dict[str, int]
    outputs: list[Output]
    arrays: dict[str, Array] = field(repr=False)
    """The outputs as the model stores them. The windows of a long recording are stacked along a new first axis."""
    kind: str = Reading.kind
    assumptions: list[str] = field(default_factory=list)
    """What had to be guessed to read the outputs."""
    boxes: list[Box] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    reading: Reading | None = field(default=None, repr=False, compare=False)

    def save(self, path: File) -> None:
        """Write the result in the format that the file's extension names."""
        suffix, own = suffix_of(path), self.reading.suffixes if self.reading else ()
        arrays = (".npz", ".npy") if len(self.arrays) == 1 else (".npz",)
        if suffix in ("", ".npz"):
            save_arrays(path, self.arrays)
        elif suffix in arrays:
            with blaming(path, "it cannot be written"), open(path, "wb") as file:
                np.save(file, next(iter(self.arrays.values())))
        elif suffix in RECORD_SUFFIXES:
            write_records(path, self, self.reading.rows() if self.reading else ())
        elif self.reading and suffix in own:
            self.reading.write(path)
        else:
            fitting = ", ".join([*own, *RECORD_SUFFIXES, *arrays])
            raise InputError(f"{path}: {suffix} does not fit the kind {self.kind}; use {fitting}, or see --kind")


class Runner:
    """Runs successive jobs of one model. It reopens the model only for new shapes, or to reset its state."""

    def __init__(
        self,
        backends: Sequence[str] | str = DEFAULT_BACKENDS,
        *,
        labels: File | None = None,
        top: int = 5,
        kind: str | None = None,
        threshold: float = THRESHOLD,
        output_range: Range | None = None,
        **options: object,
    ) -> None:
        self._backends, self._options = backends, options
        self._labels = None if labels is None else LabelFile(labels)
        self._top, self._kind, self._threshold, self._output_range = top, kind, threshold, output_range
        self._loaded: tuple[dict[str, Shape], AnySession] | None = None
        self._placement: dict[str, int] = {}

    def run(self, job: Job, suffix: str = "") -> Inference:
        """Run a job and interpret its outputs. `suffix`, of the file to be written, hints at their kind."""
        runs = list(self._windows(job))
        stored = {port.name: [each[port.name] for each in runs] for port in job.model.outputs}
        results = [
            Result(
                port,
                list(map(port.dequantize, stored[port.name])),
                self._labels or _embedded(job, port),
            )
            for port in job.model.outputs
            if stored[port.name][0].dtype.kind in "biuf"
        ]
        evidence = Evidence(
            results,
            _seen(job),
            next(iter(job.pictures.values()), None),
            min(job.recordings, key=lambda recording: len(recording.spans()), default=None),
            job.model.detected_classes,
            job.sample_rate,
            self._top,
            self._threshold,
            self._output_range,
        )
        reading = readings.read(evidence, self._kind, suffix)
        if job.pictures and job.following and reading.convention and not job.convention:
            # the outputs revealed the model's family, which may scale pixels differently
            again = job.following(reading.convention)
            if again.notes != job.notes:
                return self.run(again, suffix)
        if self._labels and not isinstance(reading, Boxes | Classes | Mask | Points):
            raise InputError(f"{self._labels.name}: a result of the kind {reading.kind} has no classes to label")
        if job.given and (missing := [port.name for port in job.ports if port.name not in job.given]):
            reading.assumptions.append(f"With no file, {', '.join(missing)} had random values; see --input NAME=FILE.")
        if len({len(recording.spans()) for recording in job.recordings}) > 1:
            reading.assumptions.append("The recordings differ in length, so the run ended with the shortest.")
        arrays = {name: np.stack(each) if len(runs) > 1 else each[0] for name, each in stored.items()}
        top = reading.top if isinstance(reading, Classes) else {}
        outputs = [_output(port, stored[port.name], top.get(port.name, [])) for port in job.model.outputs]
        found = {name: getattr(reading, name, []) for name in ("assumptions", "boxes", "segments", "points", "windows")}
        return Inference(
            job.model.signature, job.notes, self._placement, outputs, arrays, reading.kind, reading=reading, **found
        )

    def _windows(self, job: Job) -> Iterator[dict[str, Array]]:
        """Yield the outputs for each window of a recording, or once for other inputs. State carries across windows."""
        inputs = job.inputs()
        if self._loaded and self._loaded[0] == job.shapes and not job.model.has_state:
            session = self._loaded[1]
            yield session.run(inputs)
        else:
            delegate = inspector_for(job.model, self._backends, **self._options)
            session, first = job.start(delegate)
            self._loaded, self._placement = (job.shapes, session), count_placement(delegate.report())
            yield first
        if job.recordings:
            names = [recording.port.name for recording in job.recordings]
            in_step = zip(*(recording.windows() for recording in job.recordings), strict=False)
            with job.progress("Listening"):
                for windows in itertools.islice(in_step, 1, None):
                    yield session.run(inputs | dict(zip(names, windows, strict=True)))


def run(
    model: Job | File,
    backends: Sequence[str] | str = DEFAULT_BACKENDS,
    *,
    labels: File | None = None,
    top: int = 5,
    kind: str | None = None,
    threshold: float = THRESHOLD,
    output_range: Range | None = None,
    output: File | None = None,
    **options: object,
) -> Inference:
    """Run the model, and interpret its outputs as `kind`, which is guessed by default.

    A recording is run window by window. Boxes and points need a score of at least `threshold`. `output_range` gives the
    values of black and white in an output picture. The result is saved to `output`, if that is given.
    """
    job = as_job(model)
    runner = Runner(
        backends, labels=labels, top=top, kind=kind, threshold=threshold, output_range=output_range, **options
    )
    if output is not None:
        refuse_to_overwrite(output, [job.model.path, *job.files, *filter(None, [labels])])
    result = runner.run(job, suffix_of(output or ""))
    if output is not None:
        result.save(output)
    return result


def count_placement(report: Iterable[NodeReport]) -> dict[str, int]:
    """How many nodes each backend has, and how many stay with TFLite."""
    return dict(Counter(node.backend or HOST for node in report).most_common())


def _embedded(job: Job, port: Port) -> LabelFile | None:
    file = port.metadata.labels
    return LabelFile(f"{job.model.path}[{file[0]}]", file[1]) if file else None


def _seen(job: Job) -> Array | None:
    """The input that came from a picture, or else the first four-axis input that looks like one, as HWC."""
    inputs = job.inputs()
    for port in sorted(job.ports, key=lambda port: port.name not in job.pictures):
        array, layout = inputs[port.name], image_layout(port.shape, port.open_axes)
        if layout and (port.name in job.pictures or array.ndim == 4) and array.size and array.dtype.kind in "iuf":
            seen = channels_last(port.dequantize(array), layout)
            if min(seen.shape[:2]) > 1:
                return seen
    return None


def _output(port: Port, windows: list[Array], top: list[Class]) -> Output:
    first, real = windows[0], port.dequantize(np.stack(windows))
    low, high = (float(real.min()), float(real.max())) if real.size and real.dtype.kind in "biuf" else (None, None)
    return Output(port.name, first.dtype.name, first.shape, low, high, top)
