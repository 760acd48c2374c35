"""Reads label files: one label per line, optionally after its index, or a table."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
import warnings
from collections.abc import Collection
from pathlib import Path

from ...errors import InputError
from ..files import File, blaming

_NUMBER = r"\d{1,9}(?:\.0+)?|\d(?:\.\d+)?E\+0\d"  # a spreadsheet may write a whole number as 3.0 or 1E+03
_INDEXED = re.compile(rf'"?({_NUMBER})"?(?:\s*[:,;=]\s*|[.)]?\s+)(\S.*)')
_HEADING_LINES = 10
# In order of preference.
_INDEX_TITLES = ("index", "classindex", "idx", "classid", "labelid", "id")
_NAME_TITLES = ("displayname", "classname", "labelname", "name", "label", "class", "category")
_UNUSED = ("n/a", "???")  # COCO's list of 90 has these in its gaps, which a model of 80 classes leaves out
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class LabelFile:
    """The labels of a model's classes. How numbers and blank lines are read depends on the number of classes."""

    def __init__(self, name: File, embedded: bytes | None = None) -> None:
        """`embedded` is the content of a file inside the model. Users cannot fix that, so its faults only warn."""
        self.name, self._is_embedded = name, embedded is not None
        with blaming(name, "it is not UTF-8 text", UnicodeError):
            text = Path(name).read_text("utf-8-sig") if embedded is None else embedded.decode("utf-8-sig", "replace")
        if "\0" in text and embedded is None:
            raise InputError(f"{name}: it has NUL bytes, so it is not UTF-8 text; if it is UTF-16, save it as UTF-8")
        lines = re.split("\r\n?|\n", unicodedata.normalize("NFC", text).rstrip())
        with blaming(name, "it is not a table of labels", csv.Error):
            table = _from_table(lines)
        self._lines = [" ".join(line.split()) for line in (lines if table is None else table)]
        self._filled = [_unquoted(line) for line in self._lines if line]
        self._indexed = self._by_index()

    def for_counts(self, class_counts: Collection[int]) -> dict[int, dict[int, str]]:
        """For each of `class_counts` that the file fits best, the labels by class index."""
        fitting = {count: labels for count in class_counts if (labels := self._fitted(count))}
        if whole := {count: labels for count, labels in fitting.items() if len(labels) == count}:
            return whole
        found, count = len(self._filled), min(fitting or class_counts, default=0)
        problem = f"{self.name}: it has {found} labels, but the model has {count} classes"
        if fitting:
            warnings.warn(f"{problem}; they may be another model's", stacklevel=2)
            return {count: fitting[count]}
        if len(class_counts) != 1:
            problem = f"{self.name}: no output has a score for each of its {found} labels, as a classifier's would"
        elif found + 1 == count:
            problem += "; if its class 0 is the background, add a line for that"
        elif found == count + 1:
            problem += "; if its first line is a heading or the background, remove that"
        if not self._is_embedded:
            raise InputError(problem)
        warnings.warn(problem, stacklevel=2)
        return {}

    def for_count(self, count: int) -> dict[int, str]:
        """The labels by class index, for a model with `count` classes."""
        return self.for_counts([count]).get(count, {})

    def for_any_count(self) -> dict[int, str]:
        """The labels by class index, for a model that outputs indices and so does not reveal how many there are."""
        if not self._filled and not self._is_embedded:
            raise InputError(f"{self.name}: it has no labels")
        if self._is_embedded or self._indexed:
            return self._indexed or dict(enumerate(self._lines))
        if len(self._filled) < len(self._lines):
            warnings.warn(f"{self.name}: its blank lines are skipped; write n/a in any that is a class", stacklevel=2)
        return dict(enumerate(self._filled))

    def _by_index(self) -> dict[int, str]:
        """The labels by the index on their line; empty unless every line has a distinct index."""
        # Spreadsheets add trailing separators for empty cells.
        rows = {number: row for number, line in enumerate(self._lines, 1) if (row := line.rstrip(",; "))}
        matches = {number: match for number, row in rows.items() if (match := _INDEXED.fullmatch(row))}
        indexed = {int(float(match[1])): _unquoted(match[2]) for match in matches.values()}
        if len(rows) / 2 < len(indexed) == len(matches) < len(rows):
            problem = f"line {min(rows.keys() - matches.keys())} has no index, so no line is read as having one"
            warnings.warn(f"{self.name}: {problem}", stacklevel=2)
        return indexed if len(indexed) == len(rows) else {}

    def _fitted(self, count: int) -> dict[int, str] | None:
        if indexed := self._indexed:
            if sorted(indexed) == list(range(1, count + 1)):
                return {index - 1: label for index, label in indexed.items()}
            # Indices may have gaps. But numbers that are too large or out of order, as in "5 dollars" and "1 dollar",
            # are part of the labels.
            if max(indexed) < count and (len(indexed) == count or all(a < b for a, b in itertools.pairwise(indexed))):
                return indexed
        used = [label for label in self._filled if label.lower() not in _UNUSED]
        return next((dict(enumerate(each)) for each in (self._filled, self._lines, used) if len(each) == count), None)


def check_reach(labels: dict[int, str], found: Collection[int], count: int | None = None) -> None:
    """Warn unless there are `count` labels. If `count` is unknown, warn if a class in `found` is past the last."""
    reach, least = max(labels, default=-1) + 1, max(found, default=-1) + 1
    if labels and (reach != count if count else reach < least):
        warnings.warn(
            f"the labels are for {reach} classes, but the model has {count or f'at least {least}'}", stacklevel=2
        )


def _from_table(lines: list[str]) -> list[str] | None:
    """Rewrite a table as "index label" lines, if a heading near the top names those two columns.

    A row without a label is left out.
    """
    for (number, line), delimiter in itertools.product(enumerate(lines[:_HEADING_LINES]), ",;\t"):
        heading = [re.sub(r'[\s_"-]', "", cell).lower() for cell in line.split(delimiter)]
        index, name = (
            next((heading.index(title) for title in titles if title in heading), None)
            for titles in (_INDEX_TITLES, _NAME_TITLES)
        )
        if index is not None and name is not None:
            end = None if name == len(heading) - 1 else name + 1  # the last cell may contain unquoted delimiters
            rows = csv.reader((f"{each}\n" for each in lines[number + 1 :]), delimiter=delimiter)
            labelled = (row for row in rows if any(map(str.strip, row[name:end])))
            return [" ".join([*row[index : index + 1], delimiter.join(row[name:end])]) for row in labelled]
    return None


def _unquoted(label: str) -> str:
    """A spreadsheet puts quotes around a label that has a comma."""
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(label)) else label
