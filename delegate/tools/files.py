"""Turns a failure on a user's file into one line that names it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError
from ..text import one_line

File = str | os.PathLike[str]
_LITTER = re.compile(r"\..*|Thumbs\.db|desktop\.ini|__MACOSX", re.IGNORECASE)


@contextlib.contextmanager
def blaming(path: File, problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn an OSError or one of `kinds` into an InputError about `path`. `problem` explains any but an OSError."""
    caught: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or f"{problem} ({one_line(error)})"
        raise InputError(f"{os.fspath(path)}: {cause}") from None


def is_among(path: File, others: Iterable[File]) -> bool:
    """Whether `path` is one of `others`, after following links."""
    return os.path.realpath(path) in map(os.path.realpath, others)


def refuse_to_overwrite(path: File, inputs: Iterable[File]) -> None:
    """Raise InputError if `path` is one of the inputs."""
    if is_among(path, inputs):
        raise InputError(f"{os.fspath(path)}: it is an input, and would be overwritten; name another file")


def files_in(folder: Path) -> list[Path]:
    """All files in the folder at any depth, sorted, without hidden files and those that file managers create."""
    with blaming(folder, "it cannot be read"):
        paths = sorted(path for path in folder.iterdir() if not _LITTER.fullmatch(path.name))
    # Skip links back to a parent folder, which would recurse for ever.
    return [
        file
        for path in paths
        if not (path.is_symlink() and is_among(path, path.parents))
        for file in (files_in(path) if path.is_dir() else [path])
    ]
