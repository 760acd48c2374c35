import pytest
from helpers import OnlyAdd
from hypothesis import HealthCheck, settings

from delegate.backend import register_backend, registry

pytest_plugins = ["pytester"]

# No test depends on the speed of the machine, or on luck.
settings.register_profile("project", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("project")


@pytest.fixture
def register(monkeypatch):
    """Register backends for one test. OnlyAdd is among them from the start."""
    entries = dict(registry._entries())
    monkeypatch.setattr(registry, "_entries", lambda: entries)
    register_backend(OnlyAdd)
    return register_backend


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the tests of robustness at full length")


@pytest.fixture
def long(request):
    return request.config.getoption("long")
