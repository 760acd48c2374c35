"""Label files: one label a line, with or without its index in front."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from ..errors import InputError
from .files import File, blaming

_INDEXED = re.compile(r"(\d+)(?:\s*[:,;=]\s*|[.)]?\s+)(\S.*)")


def read_labels(path: File, class_counts: Collection[int]) -> dict[int, dict[int, str]]:
    """For each of the class counts that the file fits, the labels by class."""
    with blaming(path, "it is not UTF-8 text", UnicodeError):
        lines = [line.strip() for line in Path(path).read_text(encoding="utf-8-sig").rstrip().split("\n")]
    fitting = {count: labels for count in class_counts if (labels := _fit(lines, count))}
    if not fitting:
        found = sum(map(bool, lines))
        if len(class_counts) != 1:
            raise InputError(f"{path}: no output has a score for each of its {found} labels, as a classifier's would")
        (count,) = class_counts
        cure = "; if its class 0 is the background, add a line for that" if found + 1 == count else ""
        raise InputError(f"{path}: it has {found} labels, but the model has {count} classes{cure}")
    return fitting


def _fit(lines: list[str], count: int) -> dict[int, str] | None:
    filled = [line for line in lines if line]
    matches = [match for line in filled if (match := _INDEXED.fullmatch(line))]
    indexed = {int(match[1]): match[2] for match in matches}
    if filled and len(indexed) == len(filled):
        if sorted(indexed) == list(range(1, count + 1)):
            return {index - 1: label for index, label in indexed.items()}
        # Indices may leave gaps, but "1 dollar", "5 dollars" on as many lines as there are classes are only labels.
        if max(indexed) < count and (len(filled) == count or all(a < b for a, b in itertools.pairwise(indexed))):
            return indexed
    return next((dict(enumerate(each)) for each in (filled, lines) if len(each) == count), None)
