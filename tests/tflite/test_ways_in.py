"""A stock interpreter takes the delegate as an object and as a library."""

import importlib
import importlib.util

import pytest
from helpers import X, run_python, sandwich_model

import delegate
from delegate.testing import open_interpreter
from delegate.testing.runner import invoke


@pytest.fixture
def load_delegate(host):
    return importlib.import_module(f"{host}.interpreter").load_delegate


def assert_runs_as_one_partition(ours, host):
    interpreter = open_interpreter(sandwich_model().serialize(), ours, host)
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X])[0].tolist() == [0, 4, 8, 12, 16, 20]
    (partition,) = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    assert list(partition["outputs"]) == [interpreter.get_output_details()[0]["index"]]


def test_as_an_object(backend, host):
    assert_runs_as_one_partition(delegate.Delegate(backends=[backend]), host)


def test_as_a_library(backend, host, load_delegate):
    options = {"backends": backend, "number-of-threads": "2"}
    assert_runs_as_one_partition(load_delegate(delegate.library_path(), options), host)


def test_the_library_passes_on_the_message_for_a_bad_option(load_delegate):
    with pytest.raises(ValueError, match="unknown option 'number-of-thread'; did you mean 'number-of-threads'"):
        load_delegate(delegate.library_path(), {"number-of-thread": "2"})


def test_a_library_that_was_not_built_is_explained(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(delegate.DelegateError, match="lacks its C library"):
        delegate.library_path()


def test_importing_the_package_imports_no_compiler():
    modules = run_python("import sys; from delegate import *; print(*sys.modules)").split()
    assert not {"numba", "llvmlite", "pyopencl", "delegate_backends"} & set(modules)


@pytest.mark.filterwarnings("ignore:.*intended for debugging")
def test_a_preserved_tensor_is_right(backend, host):
    interpreter = importlib.import_module(f"{host}.interpreter").Interpreter(
        model_content=sandwich_model().serialize(),
        experimental_delegates=[delegate.Delegate(backend)],
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X])[0].tolist() == [0, 4, 8, 12, 16, 20]
    assert interpreter.get_tensor(3).tolist() == [0, 2, 4, 6, 8, 10]
