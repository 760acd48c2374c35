"""Compiling in the background gives the right code, and leaves the program's settings as they were."""

import ctypes
import gc
import sys
import threading

import pytest
from helpers import run_python

from delegate.backend.cache import CacheFolder
from delegate.backend.machine_code import ImageBuilder, Machine, MappedCode, compile_image, host_architecture
from delegate.backend.machine_code.objects import compile_ahead
from delegate.garbage import rare_collections

MACHINE = Machine(host_architecture())


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))


def returning(number):
    return f"define i32 @kernel() #0 {{ ret i32 {number} }}"


def results(image, offsets):
    code = MappedCode(image)
    return [ctypes.CFUNCTYPE(ctypes.c_int32)(code.address + each["kernel"])() for each in offsets]


def join_compilers():
    for thread in threading.enumerate():
        if thread.name == "multidelegate compiler":
            thread.join(60)
            assert not thread.is_alive()


def test_modules_may_be_added_early_twice_or_in_vain():
    with ImageBuilder(MACHINE) as builder:
        builder.add(map(returning, [3, 99, 1, 3]))
        assert results(*builder.link([returning(x) for x in (1, 2, 3, 1)])) == [1, 2, 3, 1]


@pytest.mark.parametrize("waits", [False, True])
def test_modules_that_were_begun_ahead_end_up_in_the_cache(waits):
    sources = [returning(10 + waits), returning(20 + waits)]
    compile_ahead(sources, MACHINE)
    if waits:
        join_compilers()
    assert results(*compile_image(sources, MACHINE)) == [10 + waits, 20 + waits]
    assert len(CacheFolder().files()) == 2


def test_it_compiles_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert results(*compile_image([returning(1), returning(2)], MACHINE)) == [1, 2]


def test_a_bad_module_raises_and_leaves_no_thread_or_setting():
    interval = sys.getswitchinterval()
    with pytest.raises(RuntimeError, match="parsing error"):
        compile_image([*map(returning, range(5)), returning("nonsense")], MACHINE)
    assert sys.getswitchinterval() == interval
    join_compilers()


def test_the_collectors_thresholds_come_back():
    usual = gc.get_threshold()
    with rare_collections():
        with rare_collections():
            pass
        assert gc.get_threshold()[0] > usual[0]
    assert gc.get_threshold() == usual


def test_a_child_can_compile_whenever_it_was_forked():
    source = """
import os, signal
from delegate.backend.machine_code import Machine, compile_image, host_architecture
from delegate.backend.machine_code.objects import compile_ahead
machine, text = Machine(host_architecture()), "define i32 @kernel() #0 {{ ret i32 {} }}"
for number in range(1, 30):
    compile_ahead([text.format(number)], machine)
    if not os.fork():
        signal.alarm(60)  # only so that a deadlock ends
        compile_image([text.format(-number)], machine)
        os._exit(0)
    assert os.wait()[1] == 0
print("done")
"""
    assert run_python(source).strip() == "done"


def test_a_module_that_llvm_refuses_does_not_crash_the_garbage_collector():
    source = """
import gc
from delegate.backend.machine_code import Machine, compile_image, host_architecture
try:
    compile_image(["define i32 @f() {\\n%a = add i32 %a, 1\\nret i32 %a\\n}"], Machine(host_architecture()))
except RuntimeError as error:
    error.cycle = error
    print("refused")
gc.collect()
"""
    assert run_python(source).split() == ["refused"]
