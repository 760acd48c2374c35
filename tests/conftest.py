import os

import invariants
import pocl_header
import pytest
from helpers import OnlyAdd, calls_of
from hypothesis import HealthCheck, settings

from delegate.backend import register_backend, registry
from delegate.lowering import passes
from delegate.runtime.store import Variants
from delegate.tflite.run.compiler import SubgraphCompiler

pytest_plugins = ["pytester"]

# No test depends on the speed of the machine, or on luck.
settings.register_profile("project", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("project")

passes.CHECKS.append(invariants.check_program)


@pytest.fixture(scope="session", autouse=True)
def _cache_of_this_run(tmp_path_factory):
    """Tests patch the compiler, and what it then makes must not reach the user's cache."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "DELEGATE_CACHE_DIR", str((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache")
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def _quicker_builds_on_pocl():
    with pytest.MonkeyPatch.context() as patch:
        pocl_header.shorten(patch)
        yield


@pytest.fixture(autouse=True)
def _partitions_of_this_test(request, monkeypatch):
    """Nor may it reach another test. Kernels are still shared, as their text is their key."""
    monkeypatch.setattr("delegate.runtime.store.store.source_hash", lambda package: request.node.nodeid)


@pytest.fixture(autouse=True)
def _graphs_are_compiled_each_time(monkeypatch):
    """Many tests load one graph twice, and patch the compiler in between."""
    monkeypatch.setattr("delegate.runtime.network.graph_key", lambda graph: None)


@pytest.fixture
def register(monkeypatch):
    """Register backends for one test. OnlyAdd is among them from the start."""
    entries = dict(registry._entries())
    monkeypatch.setattr(registry, "_entries", lambda: entries)
    register_backend(OnlyAdd)
    return register_backend


@pytest.fixture
def compilations(monkeypatch):
    """An item for each partition that was compiled."""
    return calls_of(monkeypatch, SubgraphCompiler, "compile")


@pytest.fixture
def variants_made(monkeypatch):
    """An item for each time that a partition needed code for new inputs, even if the cache had it."""
    return calls_of(monkeypatch, Variants, "_exact")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the tests of robustness at full length")


@pytest.fixture
def long(request):
    return request.config.getoption("long")
