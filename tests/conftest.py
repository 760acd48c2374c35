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
    loaders = dict(registry._loaders())
    monkeypatch.setattr(registry, "_loaders", lambda: loaders)
    register_backend(OnlyAdd)
    return register_backend
