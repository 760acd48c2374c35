"""An exception in any callback becomes the interpreter's error, with our message."""

import ctypes
import re
import sys

import pytest
from helpers import X, sandwich_model

from delegate import Delegate, ExecutionError
from delegate.backend import NativeEntry, Workload
from delegate.testing import open_interpreter
from delegate.testing.runner import invoke
from delegate.tflite.run.delegation import Delegation
from delegate.tflite.run.node import DelegateNode
from delegate_backends.cpuref import CpuRef
from delegate_backends.cpuref.interpreter import Interpreter

MESSAGE = "100% wrong: %s %n %d, naïvely"
CALLBACKS = {
    "offer": (Delegation, "__init__"),
    "init": (DelegateNode, "__init__"),
    "prepare": (CpuRef, "compile"),
    "invoke": (Interpreter, "run"),
}


def run(host, backend="CpuRef"):
    interpreter = open_interpreter(
        sandwich_model().serialize(), Delegate([backend], disable_tflite_runtime_fallback=True), host
    )
    interpreter.allocate_tensors()
    return invoke(interpreter, [X])[0]


@pytest.mark.parametrize("callback", CALLBACKS)
@pytest.mark.parametrize(
    ("kind", "prefix"), [(ExecutionError, ""), (OSError, "unexpected OSError: "), (MemoryError, "out of memory: ")]
)
def test_an_exception_becomes_the_interpreters_error(monkeypatch, host, callback, kind, prefix):
    def fail(*arguments, **keywords):
        raise kind(MESSAGE)

    with monkeypatch.context() as patch:
        patch.setattr(*CALLBACKS[callback], fail)
        with pytest.raises(RuntimeError, match=re.escape(f"multidelegate: {prefix}{MESSAGE}")):
            run(host)
    assert run(host).tolist() == [0, 4, 8, 12, 16, 20]


@pytest.mark.parametrize("callback", CALLBACKS)
@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_a_request_to_stop_reaches_the_caller_as_it_is(monkeypatch, host, callback, kind):
    def stop(*arguments, **keywords):
        raise kind(3)

    with monkeypatch.context() as patch:
        patch.setattr(*CALLBACKS[callback], stop)
        with pytest.raises(kind, match="3"):
            run(host)
    assert sys.gettrace() is None
    assert run(host).tolist() == [0, 4, 8, 12, 16, 20]


@pytest.mark.parametrize("start", ["", "x"])
def test_a_long_message_is_cut_between_characters(monkeypatch, host, start):
    def fail(*arguments):
        raise ExecutionError(start + "é" * 2000)

    monkeypatch.setattr(CpuRef, "compile", fail)
    with pytest.raises(RuntimeError, match=f"multidelegate: {start}ééé"):
        run(host)


def test_a_native_entry_is_used_and_its_status_explained(register, host):
    function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(lambda context, tensors: context)

    class Failing(Workload):
        native = NativeEntry(ctypes.cast(function, ctypes.c_void_p).value, 7, lambda status: f"status {status}")

        def run(self, inputs, outputs):
            raise AssertionError("the way through Python was taken")

    class Native(CpuRef):
        name = "Native"

        def compile(self, graph):
            return Failing()

    register(Native)
    with pytest.raises(RuntimeError, match="multidelegate: status 7"):
        run(host, "Native")
