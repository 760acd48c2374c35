"""The delegate inside a long-lived program. `scenarios.py` has what each name stands for."""

import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import DIGITS, EXAMPLES, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scenarios use fork, signals and /proc")


@pytest.fixture
def play(host):
    def play(backend, *scenarios, status=0, **environment):
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("scenarios.py"), backend, host, *scenarios],
            env=os.environ | {"NUMBA_NUM_THREADS": "2"} | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
            timeout=1200,  # only so that a deadlock ends
        )
        print(done.stdout)
        assert done.returncode == status, done.stderr
        assert status or "Exception ignored" not in done.stderr
        return done

    return play


def test_objects_go_in_any_order(play, backend):
    orders = "older_interpreters_go_on", "destruction_in_any_order", "code_is_unloaded_from_a_cycle"
    play(backend, *orders, "pickled", "exit_with_all_alive")


def test_a_worker_may_compile_and_run_while_an_exit_handler_waits_for_it(backend, tmp_path):
    source = """
import atexit, queue, sys, threading
jobs = queue.Queue()
atexit.register(lambda: (jobs.put(2), jobs.put(3), jobs.join()))
import delegate
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1], experimental_delegates=[delegate.Delegate(sys.argv[2])], num_threads=2)
interpreter.allocate_tensors()

def work():
    while batch := jobs.get():
        interpreter.resize_tensor_input(0, (batch, 8, 8, 1))
        interpreter.allocate_tensors()
        interpreter.invoke()
        print(batch)
        jobs.task_done()

threading.Thread(target=work, daemon=True).start()
"""
    environment = os.environ | {"DELEGATE_CACHE_DIR": str(tmp_path)}
    assert run_python(source, DIGITS, backend, env=environment, timeout=600) == "2\n3\n"


@pytest.mark.only_on("CpuRef")
def test_a_backend_is_closed_only_after_the_programs_exit_handlers():
    source = """
import atexit
atexit.register(lambda: print("handler"))
import delegate
from delegate_backends.cpuref import CpuRef

class Closing(CpuRef):
    name = "Closing"

    def close(self):
        print("closed")

delegate.register_backend(Closing)
ours = delegate.Delegate("Closing")
"""
    assert run_python(source) == "handler\nclosed\n"


def test_threads_and_forks(play, backend, long):
    busy = f"fork_while_another_thread_runs_and_loads:{100 if long else 4}"
    play(backend, "fork_before_loading", "threads", "fork_after_loading", busy)


@pytest.mark.only_on("CpuAcc")
def test_threads_and_forks_on_numbas_loop(play, tmp_path):
    scenarios = "threads", "pool_is_used", "fork_after_loading", "fork_while_another_thread_runs_and_loads"
    play("CpuAcc", "compile_the_loop", *scenarios, "exit_with_all_alive", DELEGATE_CACHE_DIR=tmp_path)


@pytest.mark.only_on("CpuAcc")
def test_a_fork_that_the_backend_did_not_see(play):
    play("CpuAcc", "fork_after_the_programs_own_numba")


def test_memory_is_flat_or_bounded(play, backend, long):
    shapes = 500 if long or backend != "GpuAcc" else 10  # each costs an OpenCL build
    play(backend, "memory_over_invokes", "memory_over_cycles", f"memory_over_shapes:{shapes}")


def test_other_threads_run_during_an_invoke_and_ctrl_c_arrives(play, backend, long):
    play(backend, "invoke_releases_the_gil", f"interrupts:{300 if long else 9}")


def test_ctrl_c_ends_the_program_as_usual(play, backend):
    done = play(backend, "interrupted_while_compiling", status=-signal.SIGINT)
    assert done.stderr.endswith("\nKeyboardInterrupt\n")
    assert "RuntimeError" not in done.stderr


@pytest.mark.only_on("CpuAcc")
@pytest.mark.skipif(not shutil.which("cc"), reason="counting allocations needs a C compiler")
def test_an_invoke_needs_no_python_and_no_memory(play, tmp_path):
    source = """
        #include <stddef.h>
        void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
        long allocations;
        void *malloc(size_t size) { allocations++; return __libc_malloc(size); }
        void *calloc(size_t count, size_t size) { allocations++; return __libc_calloc(count, size); }
    """
    counter = tmp_path / "counter.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", counter], input=source, text=True, check=True)
    play("CpuAcc", "invoke_runs_no_python", "invoke_allocates_nothing", LD_PRELOAD=counter)


@pytest.mark.only_on("CpuAcc")
def test_the_cache_survives_all_that_can_happen_to_it(play, tmp_path):
    cache = tmp_path / "cache"

    def run(*scenarios, **details):
        play("CpuAcc", *scenarios, DELEGATE_CACHE_DIR=cache, **details)

    run("killed_while_writing", status=-signal.SIGKILL)
    assert cache.stat().st_mode & 0o022 == 0
    with ThreadPoolExecutor(2) as writers:
        list(writers.map(run, ["answers"] * 2))
    run("compiles_nothing")
    assert any(path.suffix == ".blob1" for path in cache.iterdir())
    entries = {path: path.read_bytes() for path in sorted(cache.iterdir(), key=lambda path: -path.stat().st_size)}
    damages = (
        lambda entry: entry[:200] + b"\xcc" * (len(entry) - 200),  # an instruction that traps
        lambda entry: b"",
        lambda entry: entry[: len(entry) // 2],
        lambda entry: next(other for other in entries.values() if other != entry),
    )
    for index, (path, entry) in enumerate(entries.items()):
        path.write_bytes(damages[index % len(damages)](entry))
    run("answers")
    run("compiles_nothing")


def test_nowhere_to_write(play, backend, tmp_path):
    (tmp_path / "file").touch()
    play(backend, "answers_on_one_thread", DELEGATE_CACHE_DIR=tmp_path / "file" / "cache")


@pytest.mark.only_on("CpuAcc", "GpuAcc")
@pytest.mark.parametrize(
    ("environment", "problem"),
    [({"POCL_DEVICES": "none"}, "no OpenCL device"), ({"POCL_EXTRA_BUILD_FLAGS": "-Dkernel=@"}, "cannot build")],
    ids=["no device", "no compiler"],
)
def test_a_broken_opencl_does_not_stop_the_cpu(play, environment, problem):
    done = play("CpuAcc", "falls_back", PYOPENCL_CTX="Portable", **environment)
    assert re.search(f"GpuAcc is unavailable: .*{problem}", done.stderr)


@pytest.mark.only_on("CpuAcc")
def test_the_process_pool_example():
    done = subprocess.run([sys.executable, EXAMPLES / "score_in_processes.py"], capture_output=True, text=True)
    assert re.fullmatch(r"19\d of 200 correct\n", done.stdout), done.stderr
