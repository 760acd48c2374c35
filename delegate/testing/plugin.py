"""The pytest plugin: its flags, and the fixtures `backend`, `backend_options` and `host`.

It is loaded with `-p delegate.testing.plugin` and has no entry point, so other projects never pay for it.
"""

from __future__ import annotations

import contextlib
import os

import pytest

from ..backend import Options, available_backends, create_backend, registered_backends
from ..backend.registry import is_built_in
from ..errors import DelegateError
from .generated.plans import Plan, plans
from .generated.sketch import Sketch
from .runner import REFERENCE_HOST
from .tally import Tally

_SELECTED = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("delegate")
    group.addoption("--backend", action="append", default=[], help="test this backend (repeatable; default: all)")
    group.addoption("--host", default=REFERENCE_HOST, help="the package whose Interpreter runs the delegate")
    group.addoption("--option", action="append", default=[], metavar="KEY=VALUE", help="a delegate option (repeatable)")
    effort = "rounds of generated cases; 0 gives a few graphs (default: 1, and 0 for the built-in backends)"
    group.addoption("--effort", type=int, metavar="N", help=effort)
    group.addoption("--case", help="run only this generated case, as a failure has printed it")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "only_on(*backends): a test that needs these backends to be selected")
    config.addinivalue_line("markers", "hosted: given to each test that uses the `host` fixture")
    asked = [name for option in config.getoption("backend") for name in option.split(",")]
    if not asked and os.environ.get("CI", "").lower() == "true":
        asked = registered_backends()  # so that a backend cannot go untested by going missing
    if (config.getoption("effort") or 0) < 0:
        raise pytest.UsageError("--effort takes a whole number, 0 or more")
    try:
        options = Options.parse({**_settings(config), "backends": asked})
        if config.getoption("case"):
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
    return f"delegate: backends {', '.join(config.stash[_SELECTED])}; host {config.getoption('host')}"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "generated" in metafunc.fixturenames:
        pairs = [(name, plan) for name in metafunc.config.stash[_SELECTED] for plan in _plans(metafunc.config, name)]
        metafunc.parametrize(("backend", "generated"), pairs, ids=str)
    elif "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", metafunc.config.stash[_SELECTED])


def pytest_itemcollected(item: pytest.Item) -> None:
    if "host" in getattr(item, "fixturenames", ()):
        item.add_marker("hosted")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leave out the tests marked `only_on("Name")` unless that backend is selected."""
    selected = set(config.stash[_SELECTED])
    items[:] = [item for item in items if all(set(mark.args) <= selected for mark in item.iter_markers("only_on"))]
    if config.getoption("case"):
        items[:] = [item for item in items if "generated" in getattr(item, "fixturenames", ())]


@pytest.fixture
def host(request: pytest.FixtureRequest) -> str:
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
        return [Plan(case)]
    effort = config.getoption("effort")
    return plans(int(not is_built_in(backend)) if effort is None else effort)
