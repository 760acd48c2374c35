"""What is known after a run, and the base class of the ways to read a model's outputs."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from ...graph import Array
from ..files import File
from ..inputs.images import Convention, Range
from ..inputs.labels import LabelFile
from ..inputs.sound import Recording
from ..models.model import Port
from ..records import Row


class Fit(enum.IntEnum):
    """How well the outputs suit a kind."""

    NONE = 0
    IF_ASKED = 1
    """Chosen only by `--kind`."""
    POSSIBLE = 2
    """Also chosen by an output file's extension."""
    LIKELY = 3
    CERTAIN = 4


@dataclass(frozen=True)
class Result:
    """One output, in real numbers."""

    port: Port
    windows: Sequence[Array]
    """Its values for each window of a recording. Any other input is one window."""
    labels: LabelFile | None

    @property
    def values(self) -> Array:
        """The values for the first window."""
        return self.windows[0]


@dataclass(frozen=True)
class Evidence:
    """Everything that can help to interpret a run: its outputs, its inputs and the user's settings."""

    results: list[Result]
    """The outputs that hold numbers."""
    seen: Array | None
    """The input that is a picture, with the axes HWC."""
    photo: Image.Image | None
    """The image file that `seen` was made from."""
    recording: Recording | None
    detected_classes: int | None
    sample_rate: int | None
    top: int
    threshold: float
    output_range: Range | None

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the user's picture. Without a picture it is (1, 1), so coordinates are fractions."""
        if self.photo is not None:
            return self.photo.size
        return (1, 1) if self.seen is None else (self.seen.shape[1], self.seen.shape[0])


class Reading:
    """One way to read the outputs. This base class leaves them as plain tensors."""

    kind: ClassVar[str] = "tensors"
    needs: ClassVar[str] = ""
    """A description of the outputs that this kind requires, for an error message."""
    suffixes: ClassVar[Sequence[str]] = ()
    """The extensions of the files that `write` can make."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.assumptions: list[str] = []
        self.convention: Convention | None = None
        """The input convention of the model's family, if the outputs reveal the family."""

    @classmethod
    def fit(cls, evidence: Evidence) -> Fit:
        """How well the outputs suit this kind."""
        return Fit.IF_ASKED

    def rows(self) -> Iterator[Row]:
        """The rows of a .csv file."""
        spans = self.evidence.recording.spans() if self.evidence.recording else []
        for result in self.evidence.results:
            for number, values in enumerate(result.windows):
                times = dict(zip(("start", "end"), spans[number], strict=True)) if len(spans) > 1 else {}
                extremes = {"minimum": float(values.min()), "maximum": float(values.max())} if values.size else {}
                yield {"output": result.port.name, **times, **extremes}

    def write(self, path: File) -> None:
        """Write a file with one of `suffixes`."""
        raise NotImplementedError


def sigmoid(logits: Array) -> Array:
    """The logistic function, computed with tanh so that it cannot overflow."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)
