"""The pytest plugin: `--backend` and `--host`, and the fixtures of those names.

It is loaded with `-p delegate.testing.plugin` and has no entry point, so other projects never pay for it.
"""

from __future__ import annotations

import os

import pytest

from ..backend import Options, available_backends, create_backend, registered_backends
from ..errors import DelegateError
from .runner import REFERENCE_HOST
from .tally import Tally

_SELECTED = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("delegate")
    group.addoption("--backend", action="append", default=[], help="test this backend (repeatable; default: all)")
    group.addoption("--host", default=REFERENCE_HOST, help="the package whose Interpreter runs the delegate")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "only_on(*backends): a test that needs these backends to be selected")
    config.addinivalue_line("markers", "hosted: given to each test that uses the `host` fixture")
    asked = [name for option in config.getoption("backend") for name in option.split(",")]
    if not asked and os.environ.get("CI", "").lower() == "true":
        asked = registered_backends()  # so that a backend cannot go untested by going missing
    names = []
    for name in asked:
        try:
            names.append(create_backend(name, Options()).name)
        except DelegateError as error:
            raise pytest.UsageError(f"the backend {name} cannot be tested: {error}") from None
    config.stash[_SELECTED] = list(dict.fromkeys(names)) or available_backends()
    config.pluginmanager.register(Tally())


def pytest_report_header(config: pytest.Config) -> str:
    return f"delegate: backends {', '.join(config.stash[_SELECTED])}; host {config.getoption('host')}"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", metafunc.config.stash[_SELECTED])


def pytest_itemcollected(item: pytest.Item) -> None:
    if "host" in getattr(item, "fixturenames", ()):
        item.add_marker("hosted")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leave out the tests marked `only_on("Name")` unless that backend is selected."""
    selected = set(config.stash[_SELECTED])
    items[:] = [item for item in items if all(set(mark.args) <= selected for mark in item.iter_markers("only_on"))]


@pytest.fixture
def host(request: pytest.FixtureRequest) -> str:
    return str(request.config.getoption("host"))
