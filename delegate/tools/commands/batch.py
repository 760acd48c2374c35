"""`delegate run` over a folder, or over several files."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import ExecutionError, InputError
from ...tflite.run.delegate import DEFAULT_BACKENDS
from ..files import File, blaming, is_among, refuse_to_overwrite
from ..job import Batch, Job
from ..readings.classes import Classes
from ..records import RECORD_SUFFIXES, Row, plain, suffix_of, write_records
from .inference import Inference, Runner

PLACEHOLDER = "{}"


@dataclass(frozen=True)
class Entry:
    """The result or the error of one file."""

    file: str
    result: Inference | None
    error: str | None = None
    expected: str | None = None
    """The name of the file's sub-folder, if that is the name of a class."""
    correct: bool | None = None

    def record(self) -> dict[str, Any]:
        """The entry as JSON data: the keys of a single run, plus this class's own fields."""
        own = {name: value for name, value in vars(self).items() if name != "result"}
        result: Any = plain(self.result)
        return {**own, **(result or {})}

    def rows(self) -> list[Row]:
        """Its rows in a .csv file: one for each finding, and at least one."""
        found = list(self.result.reading.rows()) if self.result and self.result.reading else []
        verdict = {} if self.expected is None else {"expected": self.expected, "correct": self.correct}
        return [{"file": self.file, "error": self.error, **row, **verdict} for row in found or [{}]]


def is_batch(job: Job, output: File | None) -> bool:
    """Whether to run as a batch. One file counts if `output` has {}, since a shell pattern may match only one."""
    return job.batch is not None or (bool(job.files) and PLACEHOLDER in os.fspath(output or ""))


def run_batch(
    job: Job, backends: Sequence[str] | str = DEFAULT_BACKENDS, *, output: File | None = None, **details: Any
) -> Iterator[Entry]:
    """Run each file of a job that was prepared from a folder or several files. The keywords are those of `run`.

    A file that cannot be used yields an entry with an error. `output` is one table of all the results, written even if
    the batch is interrupted. With {} in its name, it is a separate file for each input.
    """
    if not is_batch(job, output):
        raise InputError("a batch is a folder, or several files for one input")
    runner, name = Runner(backends, **details), os.fspath(output or "")
    batch = job.batch or Batch(job.files[:1], {}, lambda _: job)
    own = [job.model.path, *filter(None, [details.get("labels")])]
    table = [name] if suffix_of(name) in RECORD_SUFFIXES else []
    # the model, labels and table may be in that folder
    files = [file for file in batch.files if not is_among(file, [*own, *table])]
    if not files:
        raise InputError("the folder has no files to run")
    targets = _targets(name, files) if PLACEHOLDER in name else {}
    for target in targets.values() if targets else filter(None, [name]):
        refuse_to_overwrite(target, own)
    if not {path.resolve() for path in (*files, *job.files)}.isdisjoint(path.resolve() for path in targets.values()):
        raise InputError(f"{name}: it would overwrite the inputs; name another folder")
    truth = _GroundTruth(batch, files)
    with _table("" if targets else name) as keep:
        for file in files:
            try:
                result = runner.run(batch.job_for(file), suffix_of(name))
            except (InputError, ExecutionError) as error:
                if isinstance(error, InputError) and not str(error).startswith(str(file)):
                    raise  # the error is not about this file, so every other file would fail too
                entry = Entry(str(file), None, str(error).removeprefix(f"{file}: "))
            else:
                entry = truth.judged(Entry(str(file), result))
                if targets:
                    with blaming(targets[file].parent, "it cannot be made"):
                        targets[file].parent.mkdir(parents=True, exist_ok=True)
                    result.save(targets[file])
            keep(entry)
            yield entry


def _targets(pattern: str, files: Sequence[Path]) -> dict[Path, Path]:
    """The output path of each file. Sub-folders are kept, and so are extensions where names would clash."""
    root = os.path.commonpath([os.path.abspath(file.parent) for file in files])
    names = {file: Path(os.path.relpath(file, root)) for file in files}
    stems = Counter(name.with_suffix("") for name in names.values())
    return {
        file: Path(pattern.replace(PLACEHOLDER, str(name if stems[name.with_suffix("")] > 1 else name.with_suffix(""))))
        for file, name in names.items()
    }


@contextlib.contextmanager
def _table(path: str) -> Iterator[Callable[[Entry], None]]:
    """Yield a function that adds an entry. The file is written at the end, when its columns are known."""
    records: list[object] = []
    rows: list[Row] = []

    def keep(entry: Entry) -> None:
        if suffix_of(path) == ".csv":
            rows.extend(entry.rows())
        elif path:
            records.append(entry.record())

    if path:
        if suffix_of(path) not in RECORD_SUFFIXES:
            formats = ", ".join(RECORD_SUFFIXES)
            raise InputError(f"{path}: a batch is written as {formats}; or for a file each, put {{}} in the name")
        with blaming(path, "it cannot be written"):
            Path(path).touch()  # fail now, rather than after the last file
    try:
        yield keep
    finally:
        if records or rows:
            write_records(path, records, rows)


class _GroundTruth:
    """The true class of each file, from the name of its sub-folder."""

    def __init__(self, batch: Batch, files: Iterable[Path]) -> None:
        self._folders = {str(file): folder for file in files if (folder := batch.sub_folders.get(file))}
        self._classes: dict[str, set[int]] | None = None

    def judged(self, entry: Entry) -> Entry:
        reading, folder = entry.result and entry.result.reading, self._folders.get(entry.file)
        if folder is None or not isinstance(reading, Classes) or not reading.best:
            return entry
        if self._classes is None:
            self._classes = _classes_of(sorted(set(self._folders.values())), reading.labels, reading.count)
        if folder not in self._classes:
            return entry
        return dataclasses.replace(entry, expected=folder, correct=reading.best[0].index in self._classes[folder])


def _classes_of(folders: list[str], labels: dict[int, str], count: int) -> dict[str, set[int]]:
    """The classes that each folder stands for. Its name is a label, a synonym within a label, or a class number."""
    whole: dict[str, set[int]] = {}
    synonyms: dict[str, set[int]] = {}
    for index, label in labels.items():
        whole.setdefault(_spelling(label), set()).add(index)
        for name in label.split(","):
            synonyms.setdefault(_spelling(name), set()).add(index)
    numbers = {folder: {int(folder)} for folder in folders if folder.isdecimal() and int(folder) < count}
    by_name = synonyms | whole
    found = numbers | {folder: by_name[_spelling(folder)] for folder in folders if _spelling(folder) in by_name}
    if not found and not labels and len(folders) == count:
        warnings.warn(
            "the sub-folders are assumed to be the classes, in alphabetical order; see --labels", stacklevel=2
        )
        return {folder: {index} for index, folder in enumerate(folders)}
    if unknown := [folder for folder in folders if folder not in found]:
        listed = ", ".join(unknown[:5]) + ", …" * (len(unknown) > 5)
        warnings.warn(f"these sub-folders name no class, and are left out of the accuracy: {listed}", stacklevel=2)
    return found


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
