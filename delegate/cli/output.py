"""Prints results. Names and labels never pass through Rich's markup."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

from ..text import printable
from ..tools.records import plain

T = TypeVar("T")
Part = str | Text | Table
_UNLIMITED_WIDTH = 10_000
_has_bar = ContextVar("has_bar", default=False)  # a spinner would draw over the progress bar


def show(result: object, as_json: bool, view: Iterable[Part], written: Sequence[object] = ()) -> None:
    """Print `result` as JSON, or else print `view` and the names of the `written` files."""
    if as_json:
        print(json.dumps(plain(result), indent=2))
        return
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        for part in (*view, *(f"Wrote {file}" for file in written if file)):
            console.print(text(part) if isinstance(part, str) else part)
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")


def text(content: str, style: str = "") -> Text:
    """Text with control characters escaped, and no markup."""
    return Text(printable(content), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A table. A heading that starts with ">" marks a right-aligned column of numbers."""
    result = Table(box=None, pad_edge=False, show_header=any(heading.strip(">") for heading in headings))
    for heading in headings:
        numbers = heading.startswith(">")
        result.add_column(heading.lstrip(">"), justify="right" if numbers else "left", no_wrap=numbers, overflow="fold")
    for row in rows:
        result.add_row(*map(text, row))
    return result


@contextlib.contextmanager
def progress(description: str) -> Iterator[None]:
    """Show a spinner during a slow step, if standard error is a terminal."""
    if not sys.stderr.isatty() or _has_bar.get():
        yield
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        bar.add_task(description, total=None)
        yield


def tracked(items: Iterable[T], total: int) -> Generator[T, None, None]:
    """Yield `items` with a progress bar, if there is a terminal. Anything printed meanwhile appears above the bar."""
    console = Console(stderr=True, soft_wrap=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty(), disable=not console.is_terminal
    ) as bar:
        token = _has_bar.set(True)
        try:
            yield from bar.track(items, total)
        finally:
            _has_bar.reset(token)


def placement_line(counts: Mapping[str, int]) -> str:
    """A sentence that says how many nodes run on each backend."""
    places = ", ".join(f"{count} on {where}" for where, count in counts.items())
    return f"{counted(sum(counts.values()), 'node')}: {places or 'nothing to run'}."


def counted(number: int, noun: str) -> str:
    """A number and its noun, as in "1 node" or "2 nodes"."""
    return f"{number} {noun}{'s' * (number != 1)}"


def duration(seconds: float | None) -> str:
    """Format a time in s, ms or µs."""
    if seconds is None:
        return "-"
    unit, size = next((pair for pair in (("s", 1.0), ("ms", 1e-3)) if seconds >= pair[1]), ("µs", 1e-6))
    return f"{seconds / size:.{2 if seconds < 10 * size else 1}f} {unit}"


def size(count: int | None) -> str:
    """Format a number of bytes in MB, kB or B."""
    if count is None:
        return "-"
    unit, step = next((pair for pair in (("MB", 1e6), ("kB", 1e3)) if count >= pair[1]), ("B", 1))
    return f"{count / step:.{int(step > 1)}f} {unit}"
