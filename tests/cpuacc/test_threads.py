"""When helper threads come, what they do between runs, and what they cost."""

import os
import sys
from pathlib import Path

import pytest
from cpuacc.layers import Layers, steps_for
from helpers import run_python

import delegate
from delegate import native, ops
from delegate.backend.cache import CacheFolder
from delegate_backends.cpuacc.compiler import compile_graph
from delegate_backends.cpuacc.runtime import numba_loop
from delegate_backends.cpuacc.runtime.executable import Executable
from delegate_backends.cpuacc.target import chosen_target, named_target

pytestmark = pytest.mark.only_on("CpuAcc")

PRELUDE = """
import ctypes, gc, os, sys, threading, time
from pathlib import Path
import numpy as np
import delegate
from cpuacc.layers import small_network

def eventually(condition):
    deadline = time.monotonic() + 120  # only so that a failure ends
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

def helpers():
    '''For each, who started it, and whether it sleeps.'''
    try:
        lines = [(task / "stat").read_text() for task in Path("/proc/self/task").iterdir()]
    except OSError:  # a thread has just ended
        return helpers()
    return [tuple(line.split("(CpuAcc ")[1].replace(")", "").split()[:2]) for line in lines if "(CpuAcc " in line]

def served_by(network):
    network.run(feed)
    eventually(lambda: len(helpers()) == 2)
    return helpers()[0][0]

graph, feed = small_network("float32")
alone, shared = (delegate.load(graph, "CpuAcc", number_of_threads=threads) for threads in (1, 3))
"""


def play(source, first="", **environment):
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1", **environment}
    return run_python(first + PRELUDE + source, cwd=Path(__file__).parents[1], env=environment).split()


@pytest.fixture(scope="module")
def with_the_loop(tmp_path_factory):
    """The settings of a process whose cache has Numba's loop. A first process compiles that as any program would."""
    environment = {"DELEGATE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    source = """
print(served_by(shared))
del shared
eventually(lambda: threading.active_count() == 1 and not helpers())
print(served_by(later := delegate.load(graph, "CpuAcc", number_of_threads=3)), "numba" in sys.modules)
try:
    os.wait()
except ChildProcessError:
    print("childless")
"""
    assert play(source, **environment) == ["pool", "prange", "False", "childless"]
    return environment


@pytest.fixture(params=["prange", "pool"])
def either_way(request, with_the_loop):
    """Who is to serve, and the settings that lead to it."""
    return request.param, with_the_loop | ({"OMP_PROC_BIND": "false"} if request.param == "pool" else {})


def test_helpers_start_with_the_first_run_and_numba_is_never_imported(either_way):
    source = """
alone.run(feed)
before = dict(os.environ)
print(len(helpers()), served_by(shared), "numba" in sys.modules, threading.active_count(), os.environ == before)
"""
    assert play(source, **either_way[1]) == ["0", either_way[0], "False", "1", "True"]


def test_the_pool_serves_without_numba(with_the_loop):
    first = "import sys; sys.modules['numba'] = None"
    assert play("print(served_by(shared), threading.active_count())", first, **with_the_loop) == ["pool", "1"]


def test_a_loop_that_fails_to_compile_is_one_warning_that_names_the_version(tmp_path, monkeypatch):
    (tmp_path / "llvmlite.py").write_text("raise ImportError('it is broken')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path))
    with pytest.warns(delegate.BackendWarning, match=r"POSIX threads.* Numba \d.*it is broken"):
        numba_loop.compile_apart(CacheFolder())
    source = "print(served_by(shared), threading.active_count())"
    assert play(source, DELEGATE_CACHE_DIR=str(tmp_path)) == ["pool", "1"]


@pytest.mark.parametrize(("layers", "is_shared"), [(3, False), (6, True)])
def test_small_layers_are_shared_once_their_weights_together_overflow_the_cache(layers, is_shared):
    net = Layers((1, 256), "float32")
    x = net.input
    for _ in range(layers):
        x = net.dense(x, 256)
    code, *_ = compile_graph(net.finished(x), named_target("avx2"), fast_math=False)
    assert (Executable.from_bytes(code.data.tobytes()).sizes.least_threads == 2) == is_shared


def test_helpers_sleep_between_runs_and_end_with_their_network(either_way):
    source = """
threads = lambda: len(os.listdir("/proc/self/task"))
before = threads()
for _ in range(3):
    served = served_by(shared)
    eventually(lambda: helpers() == [(served, "S")] * 2)
del shared
gc.collect()
eventually(lambda: not helpers() and threads() <= before)
print(served)
"""
    assert play(source, **either_way[1]) == [either_way[0]]


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_the_programs_own_parallel_numba_code_runs_beside_the_helpers_and_in_a_fork(layer, with_the_loop):
    source = """
print(served_by(shared), flush=True)
import multiprocessing, numba
print(multiprocessing.get_start_method(allow_none=True), flush=True)
total = numba.njit(parallel=True)(lambda x: x.sum())
if child := os.fork():
    print(os.waitpid(child, 0)[1])
print(*{shared.run(feed) and total(np.ones(1000)) for _ in range(50)}, served_by(shared), numba.threading_layer())
"""
    each = ["1000.0", "prange", layer]
    assert play(source, NUMBA_THREADING_LAYER=layer, **with_the_loop) == ["prange", "None", *each, "0", *each]


@pytest.mark.parametrize(
    ("cgroup", "files", "most"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("0::/a/b", {"c/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1024),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "50000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1024),
    ],
)
def test_threads_are_limited_by_a_cgroups_quota(tmp_path, cgroup, files, most):
    files = {"proc/self/cgroup": f"5:memory:/\n{cgroup}", **{f"sys/fs/cgroup/{x}": text for x, text in files.items()}}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert native.usable_cpus(str(tmp_path)) == min(most, len(os.sched_getaffinity(0)))


def test_helpers_round_as_the_caller_does():
    source = """
served_by(shared)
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
    assert play("", first) == ["5"]
