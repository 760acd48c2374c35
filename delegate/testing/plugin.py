"""The pytest plugin: its flags, and the fixtures `backend`, `backend_options` and `host`.

Load it with `-p delegate.testing.plugin`. It has no entry point, so that it does not slow other projects' tests.
"""

from __future__ import annotations

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator

import pytest

from ..backend import Options, available_backends, create_backend, registered_backends
from ..backend.registry import is_built_in
from ..errors import DelegateError
from ..text import generalized
from .case import all_cases
from .generated.plans import Plan, plans
from .generated.sketch import Sketch
from .runner import REFERENCE_HOST, Claims

_SELECTED = pytest.StashKey[list[str]]()
_PROPERTY = "delegate claims"
_REASONS = 12


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the plugin's flags."""
    group = parser.getgroup("delegate")
    group.addoption("--backend", action="append", default=[], help="test this backend (repeatable; default: all)")
    group.addoption("--host", default=REFERENCE_HOST, help="the package whose Interpreter runs the delegate")
    group.addoption("--option", action="append", default=[], metavar="KEY=VALUE", help="a delegate option (repeatable)")
    effort = "rounds of generated cases; 0 gives a few graphs (default: 1, and 0 for the built-in backends)"
    group.addoption("--effort", type=int, metavar="N", help=effort)
    group.addoption("--case", help="run only this written or generated case, and show the backend's traceback")


def pytest_configure(config: pytest.Config) -> None:
    """Check the flags, and select the backends to test."""
    config.addinivalue_line("markers", "only_on(*backends): a test that needs these backends to be selected")
    config.addinivalue_line("markers", "hosted: given to each test that uses the `host` fixture")
    asked = [name for option in config.getoption("backend") for name in option.split(",")]
    if not asked and os.environ.get("CI", "").lower() == "true":
        asked = registered_backends()  # in CI an unavailable backend is an error, not a skip
    if (config.getoption("effort") or 0) < 0:
        raise pytest.UsageError("--effort takes a whole number, 0 or more")
    try:
        options = Options.parse({**_settings(config), "backends": asked})
        if config.getoption("case") and not _is_written(config):
            Sketch.parse(config.getoption("case"))
    except DelegateError as error:
        raise pytest.UsageError(str(error)) from None
    names = []
    for name in asked:
        try:
            with contextlib.closing(create_backend(name, options)) as backend:
                names.append(backend.name)
        except DelegateError as error:
            raise pytest.UsageError(f"the backend {name} cannot be tested: {error}") from None
    config.stash[_SELECTED] = list(dict.fromkeys(names)) or available_backends()
    config.pluginmanager.register(Tally())


def pytest_report_header(config: pytest.Config) -> str:
    """Name the backends and the host at the top of the report."""
    return f"delegate: backends {', '.join(config.stash[_SELECTED])}; host {config.getoption('host')}"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Parametrise tests over the selected backends, and over their generated cases."""
    if "generated" in metafunc.fixturenames:
        pairs = [(name, plan) for name in metafunc.config.stash[_SELECTED] for plan in _plans(metafunc.config, name)]
        metafunc.parametrize(("backend", "generated"), pairs, ids=str)
    elif "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", metafunc.config.stash[_SELECTED])


def pytest_itemcollected(item: pytest.Item) -> None:
    """Mark each test that uses the `host` fixture."""
    if "host" in getattr(item, "fixturenames", ()):
        item.add_marker("hosted")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leave out the tests marked `only_on("Name")` unless that backend is selected."""
    selected = set(config.stash[_SELECTED])
    items[:] = [item for item in items if all(set(mark.args) <= selected for mark in item.iter_markers("only_on"))]
    if config.getoption("case"):
        items[:] = [item for item in items if _is_asked_for(config, item)]


def _is_written(config: pytest.Config) -> bool:
    return any(case.name == config.getoption("case") for case in all_cases())


def _is_asked_for(config: pytest.Config, item: pytest.Item) -> bool:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return isinstance(parameters.get("generated"), Plan) or getattr(
        parameters.get("case"), "name", None
    ) == config.getoption("case")


@pytest.fixture
def host(request: pytest.FixtureRequest) -> str:
    """The package whose Interpreter runs the delegate, from `--host`."""
    return str(request.config.getoption("host"))


@pytest.fixture
def backend_options(request: pytest.FixtureRequest) -> dict[str, str]:
    """What `--option` gave, as keywords for `Delegate`, `load` or `verify`."""
    return _settings(request.config)


def _settings(config: pytest.Config) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in config.getoption("option")]
    if bare := [key for key, equals, _ in pairs if not equals]:
        raise pytest.UsageError(f"--option takes KEY=VALUE, not {bare[0]!r}")
    return {key: value for key, _, value in pairs}


def _plans(config: pytest.Config, backend: str) -> list[Plan]:
    if case := config.getoption("case"):
        return [] if _is_written(config) else [Plan(case)]
    effort = config.getoption("effort")
    return plans(int(not is_built_in(backend)) if effort is None else effort)


def record(test: pytest.Item, backend: str, claims: Claims) -> None:
    """Attach the counts to the test's report, which also carries them back from the workers of pytest-xdist."""
    test.user_properties.append((_PROPERTY, (backend, *claims)))


class Tally:
    """Counts the nodes that each backend takes and declines. A backend that takes none fails the suite."""

    def __init__(self) -> None:
        self._taken: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._refusals: dict[str, Counter[str]] = defaultdict(Counter)
        self._left_out: dict[str, Counter[str]] = defaultdict(Counter)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        claims = dict(report.user_properties).get(_PROPERTY)
        if report.when == "call" and isinstance(claims, tuple | list):
            backend, nodes, refusals, left_out = claims
            self._left_out[backend].update(left_out)
            self._taken[backend].update((op, dtype) for op, dtype in nodes)
            self._refusals[backend].update(map(generalized, refusals))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and not all(self._taken.values()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for backend, refusals in self._refusals.items():
            taken = self._taken[backend]
            nodes = "1 node" if taken.total() == 1 else f"{taken.total()} nodes"
            terminalreporter.section(f"{backend} computed {nodes} and declined {refusals.total()}")
            for line in _coverage(taken) if taken else ():
                terminalreporter.line(line)
            for reason, count in refusals.most_common(None if terminalreporter.verbosity > 0 else _REASONS):
                terminalreporter.line(f"{count:6}  {reason}")
            if terminalreporter.verbosity <= 0 and len(refusals) > _REASONS:
                terminalreporter.line(f"and {len(refusals) - _REASONS} rarer reasons, which -v shows")
            if left_out := self._left_out[backend]:
                listed = ", ".join(f"{count} {op}" for op, count in left_out.most_common())
                terminalreporter.line(f"Left out, as {backend} does not preserve NaN and infinity: {listed}")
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
