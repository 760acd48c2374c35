"""When helper threads come, what they do between runs, and what they cost."""

import os
from pathlib import Path

import pytest
from cpuacc.layers import Layers, steps_for
from helpers import run_python

import delegate
from delegate import ops
from delegate_backends.cpuacc.compiler import compile_graph
from delegate_backends.cpuacc.runtime.executable import Executable
from delegate_backends.cpuacc.target import chosen_target, named_target

pytestmark = pytest.mark.only_on("CpuAcc")

PRELUDE = """
import ctypes, gc, os, sys, threading, time
import numpy as np
import psutil
import delegate
from cpuacc.layers import small_network

def eventually(condition):
    deadline = time.monotonic() + 120  # only so that a failure ends
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

def helpers():
    return [thread for thread in threading.enumerate() if thread.name == "multidelegate helper"]

graph, feed = small_network("float32")
alone, shared = (delegate.load(graph, "CpuAcc", number_of_threads=threads) for threads in (1, 3))

def until_helpers_have_come():
    eventually(lambda: shared.run(feed) and shared.stages[0].workload.native)
"""


def play(source, **environment):
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1", **environment}
    return run_python(PRELUDE + source, cwd=Path(__file__).parents[1], env=environment).split()


def test_numba_is_imported_only_for_a_second_run_on_several_threads():
    source = """
for network in alone, alone, shared:
    network.run(feed)
print("numba" in sys.modules, len(helpers()))
before = dict(os.environ)
until_helpers_have_come()
print("numba" in sys.modules, sys.modules["numba"].threading_layer(), os.environ == before)
"""
    assert play(source, NUMBA_THREADING_LAYER="omp") == ["False", "0", "True", "omp", "True"]


def test_a_profile_waits_for_numba_to_load_before_it_times_kernels():
    source = """
workload = shared.stages[0].workload
workload.profile(list(feed.values()), [np.empty_like(array) for array in alone.run(feed).values()])
print(workload.native is not None)
"""
    assert play(source) == ["True"]


@pytest.mark.parametrize(("layers", "is_shared"), [(3, False), (6, True)])
def test_small_layers_are_shared_once_their_weights_together_overflow_the_cache(layers, is_shared):
    net = Layers((1, 256), "float32")
    x = net.input
    for _ in range(layers):
        x = net.dense(x, 256)
    code, *_ = compile_graph(net.finished(x), named_target("avx2"), fast_math=False)
    assert (Executable.from_bytes(code.data.tobytes()).sizes.least_threads == 2) == is_shared


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_helpers_sleep_between_runs_and_end_with_their_network(layer):
    source = """
from delegate_backends.cpuacc.runtime.team import Word
until_helpers_have_come()
words = shared.stages[0].workload._team._words
for _ in range(3):
    shared.run(feed)
    eventually(lambda: words[Word.SLEEPERS] == 2)
running = psutil.Process().num_threads()
del shared
gc.collect()
eventually(lambda: not helpers() and psutil.Process().num_threads() <= running - 2)
print("ended")
"""
    assert play(source, NUMBA_THREADING_LAYER=layer) == ["ended"]


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_the_programs_own_parallel_numba_code_runs_beside_the_helpers(layer):
    source = """
until_helpers_have_come()
import numba
total = numba.njit(parallel=True)(lambda x: x.sum())
print(*{shared.run(feed) and total(np.ones(1000)) for _ in range(50)})
"""
    assert play(source, NUMBA_THREADING_LAYER=layer) == ["1000.0"]


def test_helpers_round_as_the_caller_does():
    source = """
until_helpers_have_come()
usual = alone.run(feed)["0"]
assert ctypes.CDLL(None).fesetround(0x800 if os.uname().machine == "x86_64" else 0x400000) == 0  # upwards
expected = alone.run(feed)["0"]
print(np.array_equal(usual, expected), all(np.array_equal(shared.run(feed)["0"], expected) for _ in range(300)))
"""
    assert play(source) == ["False", "True"]


def test_a_thread_adds_its_scratch_and_no_more(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "4")
    net = Layers((1, 90, 100, 16), "float32")
    x = net.input
    for _ in range(12):  # each result has another size
        x = net._weighted(ops.Conv2D(), x, (16, 3, 3, 16), 0)
    graph = net.finished(x)
    one, two, four = (
        delegate.load(graph, "CpuAcc", number_of_threads=count).stages[0].workload.memory.nbytes for count in (1, 2, 4)
    )
    scratch = max(step.scratch_bytes for step in steps_for(graph, chosen_target()))
    assert scratch < two - one == (four - one) / 3 < scratch + (32 << 10)


def test_a_program_may_still_run_models_as_it_exits():
    first = "import atexit; atexit.register(lambda: print(sum(bool(shared.run(feed)) for _ in range(5))))"
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3"}
    assert run_python(first + PRELUDE, cwd=Path(__file__).parents[1], env=environment).split() == ["5"]


def test_loading_numba_never_fixes_the_start_method():
    source = """
import multiprocessing
multiprocessing.set_start_method = None  # so that nothing can undo it
until_helpers_have_come()
print(multiprocessing.get_start_method(allow_none=True), sys.modules["numba"].threading_layer())
"""
    assert play(source, NUMBA_THREADING_LAYER="omp") == ["None", "omp"]
