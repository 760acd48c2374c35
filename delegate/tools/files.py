"""Turns a failure on a user's file into one line that names it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from ..errors import InputError

File = str | os.PathLike[str]


@contextlib.contextmanager
def blaming(path: File, problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """`problem` says what an exception of one of `kinds` means. The system's own errors speak for themselves."""
    caught: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or f"{problem} ({one_line(error)})"
        raise InputError(f"{os.fspath(path)}: {cause}") from None


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())
