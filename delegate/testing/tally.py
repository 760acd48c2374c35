"""Counts what backends take and decline in the conformance suite. Taking nothing is a failure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import pytest

from ..text import generalized
from .runner import Claims

_PROPERTY = "delegate claims"
_REASONS = 12


def record(test: pytest.Item, backend: str, claims: Claims) -> None:
    """The counts travel with the test's report, and so arrive from the workers of pytest-xdist too."""
    test.user_properties.append((_PROPERTY, (backend, *claims)))


class Tally:
    def __init__(self) -> None:
        self._taken: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._refusals: dict[str, Counter[str]] = defaultdict(Counter)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        claims = dict(report.user_properties).get(_PROPERTY)
        if report.when == "call" and isinstance(claims, tuple | list):
            backend, nodes, refusals = claims
            self._taken[backend].update((op, dtype) for op, dtype in nodes)
            self._refusals[backend].update(map(generalized, refusals))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and not all(self._taken.values()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for backend, refusals in self._refusals.items():
            taken = self._taken[backend]
            terminalreporter.section(f"{backend} computed {taken.total()} nodes and declined {refusals.total()}")
            for line in _coverage(taken) if taken else ():
                terminalreporter.line(line)
            for reason, count in refusals.most_common(None if terminalreporter.verbosity > 0 else _REASONS):
                terminalreporter.line(f"{count:6}  {reason}")
            if terminalreporter.verbosity <= 0 and len(refusals) > _REASONS:
                terminalreporter.line(f"and {len(refusals) - _REASONS} rarer reasons, which -v shows")
            if not taken:
                terminalreporter.line(f"FAILED: {backend} computed no node, so nothing was tested", red=True)


def _coverage(taken: Counter[tuple[str, str]]) -> Iterator[str]:
    """A row for each op, and a column for each type."""
    ops, dtypes = sorted({op for op, _ in taken}), sorted({dtype for _, dtype in taken})
    rows = [["", *dtypes], *([op, *(str(taken[op, dtype] or "-") for dtype in dtypes)] for op in ops)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for op, *counts in rows:
        yield "  ".join([op.ljust(widths[0]), *map(str.rjust, counts, widths[1:])])
    yield ""
