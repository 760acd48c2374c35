import importlib

import pytest
from helpers import EXAMPLES


@pytest.fixture
def examples(register, monkeypatch):
    """Registers the example backends from their sources. `make test-plugins` tests them as installed packages."""
    for folder, module, name in [
        ("tiny_backend", "tiny_backend", "Tiny"),
        ("toy_npu", "toy_npu", "ToyNpu"),
        ("toy_npu", "toy_npu", "EdgeNpu"),
        ("", "swish_backend", "SwishUnit"),
    ]:
        monkeypatch.syspath_prepend(EXAMPLES / folder)
        register(getattr(importlib.import_module(module), name))
