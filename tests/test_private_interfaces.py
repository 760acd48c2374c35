"""Where a dependency changes a private interface, we do without it or name the release. See also test_threads.py for
Numba, and test_compiled_model.py for LiteRT's accelerators."""

import importlib.metadata
import logging
import re
import sys

import ai_edge_litert
import llvmlite
import pytest
from ai_edge_litert.interpreter import Interpreter
from llvmlite.binding import ffi

import delegate
from delegate.backend.machine_code import Machine, host_architecture, llvm, old_llvm
from delegate.records import integers, record
from delegate.tflite.host import internals
from delegate_backends.cpuacc.runtime import numba_loop

SOURCE = "define i32 @kernel() #0 { ret i32 7 }"


def naming(package, interface):
    message = f"{package.__name__} {package.__version__} lacks the private interface {interface}"
    return pytest.raises(delegate.BackendUnavailableError, match=re.escape(message))


def test_llvmlite_emits_the_same_code_the_public_way(monkeypatch, caplog):
    compiler = llvm.Compiler(Machine(host_architecture()))
    with caplog.at_level(logging.INFO, "delegate"):
        expected = compiler.emit_object(SOURCE)
        assert not caplog.text
        monkeypatch.setattr(llvm, "ffi", object())
        assert compiler.emit_object(SOURCE) == expected
    assert f"llvmlite {llvmlite.__version__} compiles on only one core" in caplog.text


def test_an_llvmlite_without_contexts_for_opaque_pointers_is_named(monkeypatch):
    monkeypatch.setattr(ffi, "lib", object())
    with naming(llvmlite, "LLVMPY_ContextCreate"):
        old_llvm.context_with_opaque_pointers()


class ProgramsOwn(Interpreter):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("member", "use"),
    [
        ("_interpreter", internals.native_object),
        ("_get_ops_details", internals.op_names),
        ("_get_tensor_details", lambda interpreter: internals.tensor_details(interpreter, 0, 0)),
    ],
)
def test_an_interpreter_without_a_member_is_named(monkeypatch, member, use):
    monkeypatch.delattr(Interpreter, member, raising=False)
    with naming(ai_edge_litert, f"Interpreter.{member}"):
        use(ProgramsOwn())


def test_a_numba_whose_threading_layer_does_not_load_is_named(caplog):
    with caplog.at_level(logging.INFO, "delegate"):
        numba_loop._load(b"no library", record(b"", record(), integers([0])))
    assert f"POSIX threads, since Numba {importlib.metadata.version('numba')}'s threading layer" in caplog.text


def test_a_pyopencl_without_its_extension_is_named(monkeypatch):
    pyopencl = pytest.importorskip("pyopencl")
    from delegate_backends.gpuacc.runtime import calls

    monkeypatch.delitem(sys.modules, "pyopencl._cl")
    with naming(pyopencl, "_cl"):
        calls.symbol("clAFunctionThatTheProcessLacks")
