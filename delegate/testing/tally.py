"""Counts what backends from outside take and decline in the conformance suite. Taking nothing is a failure."""

from __future__ import annotations

from collections import Counter, defaultdict

import pytest

from ..text import generalized
from .runner import Claims

_PROPERTY = "delegate claims"


def record(test: pytest.Item, backend: str, claims: Claims) -> None:
    """The counts travel with the test's report, and so arrive from the workers of pytest-xdist too."""
    test.user_properties.append((_PROPERTY, (backend, *claims)))


class Tally:
    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()
        self._refusals: dict[str, Counter[str]] = defaultdict(Counter)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        claims = dict(report.user_properties).get(_PROPERTY)
        if report.when == "call" and isinstance(claims, tuple | list):
            backend, nodes, refusals = claims
            self._taken[backend] += nodes
            self._refusals[backend].update(map(generalized, refusals))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and not all(self._taken.values()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for backend, refusals in self._refusals.items():
            terminalreporter.section(f"{backend} computed {self._taken[backend]} nodes and declined {refusals.total()}")
            for reason, count in refusals.most_common():
                terminalreporter.line(f"{count:6}  {reason}")
            if not self._taken[backend]:
                terminalreporter.line(f"FAILED: {backend} computed no node, so nothing was tested", red=True)
