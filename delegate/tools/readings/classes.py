"""A score for each class."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...graph import Array
from ..records import Row
from .evidence import Evidence, Fit, Reading, Result


@dataclass(frozen=True)
class Class:
    """One class and its score."""

    index: int
    score: float
    label: str | None


@dataclass(frozen=True)
class Window:
    """A stretch of a recording, in seconds."""

    start: float
    end: float
    top: list[Class]


class Classes(Reading):
    """A classifier's scores. Each vector output is ranked; with labels, each output whose last axis fits them."""

    kind = "classes"
    needs = "an axis of scores"

    @classmethod
    def fit(cls, evidence: Evidence) -> Fit:
        if _single_probability(evidence):
            is_usual = evidence.results[0].labels or evidence.photo or evidence.recording
            return Fit.LIKELY if is_usual else Fit.IF_ASKED
        scores = _scores(evidence)
        vectors = [result for result in scores if np.squeeze(result.values).ndim == 1]
        if any(result.labels for result in vectors) or any(map(_holds_probabilities, vectors)):
            return Fit.CERTAIN
        if vectors or any(result.labels for result in scores):
            return Fit.LIKELY
        return Fit.IF_ASKED if scores else Fit.NONE

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        scores, spans = _scores(evidence), evidence.recording.spans() if evidence.recording else [(0.0, 1.0)]
        vectors = [result for result in scores if np.squeeze(result.values).ndim == 1]
        ranked = _labelled(scores) or [(result, {}) for result in vectors or scores]
        if _single_probability(evidence):
            self.assumptions.append("The one value is assumed to be the probability of class 1, against class 0.")
        self.top: dict[str, list[Class]] = {}
        """The best classes of each output, averaged over all windows."""
        self.windows: list[Window] = []
        """The best classes of each window, for the first ranked output."""
        self.labels, self.count = ranked[0][1], _class_count(ranked[0][0])
        for result, labels in ranked:
            means = [each.reshape(-1, _class_count(result)).mean(axis=0, dtype=np.float64) for each in result.windows]
            whole = np.average(means, axis=0, weights=[end - start for start, end in spans])
            self.top[result.port.name] = _best(whole, labels, evidence.top)
            if len(spans) > 1 and not self.windows:
                self.windows = [
                    Window(*span, _best(mean, labels, evidence.top)) for span, mean in zip(spans, means, strict=True)
                ]

    @property
    def best(self) -> list[Class]:
        """The best classes of the first ranked output."""
        return next(iter(self.top.values()))

    def rows(self) -> Iterator[Row]:
        for window in self.windows:
            yield {"start": window.start, "end": window.end, **_columns(window.top)}
        if not self.windows:
            yield _columns(self.best)


def _scores(evidence: Evidence) -> list[Result]:
    if result := _single_probability(evidence):
        return [replace(result, windows=[np.array([1 - each.item(), each.item()]) for each in result.windows])]
    return [result for result in evidence.results if result.values.size > 1]


def _single_probability(evidence: Evidence) -> Result | None:
    """The only output, if it is one probability, as from a binary classifier that ends in a sigmoid."""
    if len(evidence.results) != 1 or (result := evidence.results[0]).values.dtype.kind != "f":
        return None
    return result if all(each.size == 1 and 0 <= each.item() <= 1 for each in result.windows) else None


def _class_count(result: Result) -> int:
    return int(np.squeeze(result.values).shape[-1])


def _holds_probabilities(result: Result) -> bool:
    """Whether the values sum to at most about 1. Quantisation rounds many small probabilities to 0, and a few up."""
    return result.values.dtype.kind == "f" and all(each.min() >= 0 and 0 < each.sum() < 1.1 for each in result.windows)


def _labelled(scores: list[Result]) -> list[tuple[Result, dict[int, str]]]:
    """Pair outputs with their labels. The user's label file is offered to every output, and need fit only one."""
    found = []
    for file in dict.fromkeys(result.labels for result in scores if result.labels):
        results = [result for result in scores if result.labels is file]
        by_count = file.for_counts(set(map(_class_count, results)))
        found += [(result, by_count[_class_count(result)]) for result in results if _class_count(result) in by_count]
    return found


def _best(scores: Array, labels: dict[int, str], top: int) -> list[Class]:
    order = np.argsort(-scores, kind="stable")[:top].tolist()
    return [Class(index, float(scores[index]), labels.get(index)) for index in order]


def _columns(top: list[Class]) -> Row:
    return {
        f"{name}_{rank}" if rank > 1 else name: getattr(each, name)
        for rank, each in enumerate(top, 1)
        for name in ("index", "label", "score")
    }
