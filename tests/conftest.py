import pytest
from helpers import OnlyAdd

from delegate.backend import register_backend, registry

pytest_plugins = ["pytester"]


@pytest.fixture
def register(monkeypatch):
    """Register backends for one test. OnlyAdd is among them from the start."""
    loaders = dict(registry._loaders())
    monkeypatch.setattr(registry, "_loaders", lambda: loaders)
    register_backend(OnlyAdd)
    return register_backend
