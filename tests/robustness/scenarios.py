"""What long-lived programs do with a delegate. Each scenario runs in a process of its own, where it may crash.

python tests/robustness/scenarios.py BACKEND HOST SCENARIO...
"""

import ctypes
import faulthandler
import functools
import gc
import os
import pickle
import random
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from ai_edge_litert import schema_py_generated as schema

import delegate
from delegate import ops
from delegate.backend.cache import CacheFolder
from delegate.testing import Kind, Model, open_interpreter
from delegate.testing.families.weighted import SCHEMES
from delegate.testing.runner import invoke, reference_outputs
from delegate_backends.cpuacc.runtime import numba_loop

BACKEND, HOST = sys.argv[1:3]
SMALL, LARGE = (1, 4, 4, 8), (1, 40, 40, 48)  # CpuAcc shares a large one among its threads
MEBIBYTE = 1 << 20


class Sample:
    """Two int8 convolutions and a sum, with an input and the reference's answer."""

    def __init__(self, shape, seed):
        model, scheme = Model(seed), SCHEMES["int8"]
        x = y = scheme.input(model, shape)
        for _ in range(2):
            weights = scheme.weights_and_bias(model, y, (shape[-1], 3, 3, shape[-1]), 0)
            y = model.op("CONV_2D", [y, *weights], scheme.output, schema.Conv2DOptionsT(strideW=1, strideH=1))
        model.op("ADD", [x, y], Kind.of("int8", -9, 9), schema.AddOptionsT())
        self.inputs = model.random_inputs()
        ((self.answer,),) = reference_outputs(model, [self.inputs])
        self.content = model.serialize()

    def open(self, ours=None):
        interpreter = open_interpreter(self.content, ours or new_delegate(), HOST)
        interpreter.allocate_tensors()
        return interpreter

    def check(self, interpreter):
        assert np.array_equal(invoke(interpreter, self.inputs)[0], self.answer)


sample = functools.cache(lambda shape, seed=0: Sample(shape, seed))


def new_delegate(threads=2):
    return delegate.Delegate([BACKEND], number_of_threads=threads, disable_tflite_runtime_fallback=True)


def resident():
    """Without the free pages that malloc holds on to, whose number depends on how the threads were scheduled."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


def assert_flat(action, warm_up, count, allowed):
    for turn in range(warm_up):
        action(turn)
    before = resident()
    for turn in range(warm_up, warm_up + count):
        action(turn)
    growth = resident() - before
    print(f"{action.__name__}: {growth / MEBIBYTE:+.2f} MiB over {count}")
    assert growth < allowed


def in_child(action):
    """Fork, and wait for the child to do this and leave as a program does."""
    if not (child := os.fork()):
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(120)  # only so that a deadlock ends, and shows where it was
        action()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def works_or_says_spawn(action):
    try:
        action()
    except (RuntimeError, delegate.BackendUnavailableError) as error:
        if BACKEND != "GpuAcc" or "spawn" not in str(error):
            raise
    else:
        assert BACKEND != "GpuAcc"


def older_interpreters_go_on():
    first, second = sample(SMALL), sample(SMALL, 1)
    for shared in (None, new_delegate()):
        a, b = first.open(shared), second.open(shared)
        first.check(a), second.check(b)
        del b
        gc.collect()
        first.check(a)


def destruction_in_any_order():
    model = sample(SMALL)
    for order in ("delegate first", "interpreter first", "cycle"):
        held = {"delegate": new_delegate()}
        held["interpreter"] = model.open(held["delegate"])
        if order == "delegate first":
            del held["delegate"]
            held["interpreter"]._delegates.clear()
            gc.collect()
        model.check(held["interpreter"])
        if order == "interpreter first":
            del held["interpreter"]
            model.check(model.open(held["delegate"]))
        if order == "cycle":
            held["itself"] = held
        del held
        gc.collect()


def code_is_unloaded_from_a_cycle():
    """The collector finalises in any order, while helper threads may still be in the code."""
    graph = delegate.Graph()
    graph.output("y", graph.apply(ops.Neg(), graph.input("x", (7,), "float32")))
    for _ in range(5):
        network = delegate.load(graph, [BACKEND])
        assert network.run({"x": np.ones(7, np.float32)})["y"].sum() == -7
        network.itself = network
        del network
        gc.collect()


def pickled():
    ours = new_delegate()
    sample(SMALL).open(ours)
    copy = pickle.loads(pickle.dumps(ours))
    assert (copy.options, copy.report()) == (ours.options, [])
    sample(SMALL).check(sample(SMALL).open(copy))


def exit_with_all_alive():
    """Daemon threads are still invoking and compiling, too, and come back for the GIL while Python is finalising."""
    model, started, rng = sample(LARGE), threading.Barrier(3), random.Random()
    sys.kept = [model.open(), model.open(), sample(SMALL).open()]
    sys.kept.append(sys.kept)

    def compile_anew(interpreter):
        interpreter.resize_tensor_input(0, (1, 4, rng.randrange(5, 500), 8))
        interpreter.allocate_tensors()

    def forever(action, interpreter):
        started.wait()
        while True:
            action(interpreter)

    class SlowToGo:
        def __del__(self, sleep=time.sleep):
            sleep(0.5)

    sys.slow = SlowToGo()
    for work in (model.check, sys.kept[0]), (compile_anew, sys.kept[2]):
        threading.Thread(target=forever, args=work, daemon=True).start()
    started.wait()
    time.sleep(0.1)


def threads():
    """Nothing is loaded beforehand, so the threads also race to set everything up."""
    models, together = [sample(LARGE, seed) for seed in range(4)], threading.Barrier(4)

    def work(model):
        together.wait()
        for _ in range(3):
            interpreter = model.open()
            for _ in range(2 if BACKEND == "CpuRef" else 25):
                model.check(interpreter)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, models))


def compile_the_loop():
    numba_loop.compile_apart(CacheFolder())


def pool_is_used():
    model = sample(LARGE)
    interpreter = model.open()

    def work_of_others():
        return {t.id: t.user_time + t.system_time for t in psutil.Process().threads() if t.id != os.getpid()}

    before = work_of_others()
    for _ in range(100_000):
        model.check(interpreter)
        if any(seconds > before.get(thread, 0) for thread, seconds in work_of_others().items()):
            break
    else:
        raise AssertionError("no other thread did any work")


def fork_before_loading():
    in_child(lambda: sample(LARGE).check(sample(LARGE).open()))


def fork_after_loading():
    model = sample(LARGE)
    interpreter = model.open()
    model.check(interpreter)

    def child():
        works_or_says_spawn(lambda: model.check(interpreter))
        works_or_says_spawn(lambda: model.check(model.open()))

    in_child(child)
    model.check(interpreter)


def fork_while_another_thread_runs_and_loads(count=4):
    graph, stop = delegate.Graph(), threading.Event()
    graph.output("y", graph.apply(ops.Neg(), graph.input("x", (1 << 20,), "float32")))
    network, inputs = delegate.load(graph, [BACKEND], number_of_threads=2), {"x": np.ones(1 << 20, np.float32)}

    def run():
        assert network.run(inputs)["y"][-1] == -1

    def load():
        sample(SMALL).check(sample(SMALL).open())

    def keep(action):
        while not stop.is_set():
            action()

    load()
    busy = [threading.Thread(target=keep, args=[action], daemon=True) for action in (run, load)]
    for thread in busy:
        thread.start()
    for _ in range(count):
        in_child(lambda: (works_or_says_spawn(run), works_or_says_spawn(load), os._exit(0)))
    stop.set()
    for thread in busy:
        thread.join()


def fork_after_the_programs_own_numba():
    """The backend is first imported in the child, and so has not seen the fork."""
    import numba

    numba.get_num_threads()
    sample(LARGE)
    in_child(lambda: sample(LARGE).check(sample(LARGE).open()))


def memory_over_invokes():
    model, kind = Model(), Kind.of("float32")
    x = model.input((16,), kind)
    model.op("ADD", [x, x], kind, schema.AddOptionsT())
    interpreter = open_interpreter(model.serialize(), new_delegate(), HOST)
    interpreter.allocate_tensors()

    def invokes(_):
        interpreter.invoke()

    assert_flat(invokes, 200, 10_000, MEBIBYTE // 2)


def memory_over_cycles():
    model = sample(SMALL)

    def cycles(_):
        model.check(model.open())

    assert_flat(cycles, 30, 200, 2 * MEBIBYTE)


def memory_over_shapes(count=500):
    """Sums of ones along an axis that grows. Keeping the memory of every shape would take 600 MiB."""
    model, kind = Model(), Kind.of("float32")
    x = model.input((1, 64), kind, signature=(-1, 64))
    wide = model.op(
        "FULLY_CONNECTED", [x, model.constant(np.ones((1024, 64)), kind)], kind, schema.FullyConnectedOptionsT()
    )
    model.op("SUM", [wide, model.constant([0])], kind, schema.ReducerOptionsT())
    interpreter = open_interpreter(model.serialize(), new_delegate(1), HOST)

    def shapes(turn):
        rows = 1 + turn * 211 % 599
        interpreter.resize_tensor_input(x.index, (rows, 64))
        interpreter.allocate_tensors()
        assert (invoke(interpreter, [np.ones((rows, 64), np.float32)])[0] == 64 * rows).all()

    assert_flat(shapes, 30, count, 64 * MEBIBYTE)


def invoke_runs_no_python():
    """So it allocates nothing of Python's, and never asks for the GIL."""
    for model in (sample(SMALL), sample(LARGE)):
        interpreter, events = model.open(), []
        model.check(interpreter)
        native_invoke = interpreter._interpreter.Invoke
        sys.setprofile(lambda frame, event, _, events=events: events.append(event))
        native_invoke()
        sys.setprofile(None)
        assert "call" not in events
        tracemalloc.start()
        native_invoke()
        assert tracemalloc.get_traced_memory() == (0, 0)
        tracemalloc.stop()


def invoke_allocates_nothing():
    """Needs a preloaded malloc that counts its calls in `allocations`. The interpreter's own are the baseline."""
    counter = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations")

    def count(interpreter):
        """The least of several rounds, since helpers allocate while they start."""
        interpreter.allocate_tensors()
        totals = [counter.value]
        for _ in range(10):
            for _ in range(100):
                interpreter.invoke()
            totals.append(counter.value)
        return np.diff(totals).min()

    idle = Model()
    idle.op("NEG", [idle.input((1,), Kind.of("float32"))], Kind.of("float32"))
    baseline = count(open_interpreter(idle.serialize(), host=HOST))
    counts = [count(sample(LARGE).open(new_delegate(threads))) for threads in (1, 2)]
    print(f"allocations in 100 invokes: {baseline} without the delegate, {counts} on one thread and on two")
    assert max(counts) <= baseline


def invoke_releases_the_gil():
    """With no switching by time, this thread can see the other within an invoke only if the GIL was let go."""
    interpreter, state = sample(LARGE).open(), {"invoking": False, "seen": False}

    def work():
        for _ in range(10_000):
            if not state["seen"]:
                state["invoking"] = True
                interpreter.invoke()
                state["invoking"] = False

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive() and not state["seen"]:
        state["seen"] = state["invoking"]
        time.sleep(0)
    worker.join()
    sys.setswitchinterval(interval)
    assert state["seen"]


def interrupts(count=12):
    """Ctrl-C at random moments of loading, compiling and invoking. Each must arrive, and leave all in order."""
    model, rng, lost = sample(SMALL), random.Random(0), []
    sys.unraisablehook = lost.append
    interpreter = model.open()

    def compile_anew():
        interpreter.resize_tensor_input(0, (1, 4, rng.randrange(5, 500), 8))
        interpreter.allocate_tensors()
        interpreter.invoke()

    for turn in range(count):
        action = (
            compile_anew,
            interpreter.invoke,
            functools.partial(open_interpreter, model.content, new_delegate(), HOST),
        )[turn % 3]
        timer = threading.Timer(rng.uniform(0, 0.1), os.kill, [os.getpid(), signal.SIGINT])
        try:
            timer.start()
            while not lost:
                action()
        except KeyboardInterrupt:
            pass
        timer.join()
        # Python drops an exception that strikes in any finaliser, and the interpreter has one.
        assert all("Interpreter.__del__" in f"{each.object} {each.err_msg}" for each in lost), lost
        lost.clear()
        interpreter.resize_tensor_input(0, SMALL)
        interpreter.allocate_tensors()
        model.check(interpreter)


def interrupted_while_compiling():
    backend = type(new_delegate()._backends[0])
    compile_, backend.cache_key = backend.compile, lambda _: None
    backend.compile = lambda *arguments: (compile_(*arguments), os.kill(os.getpid(), signal.SIGINT), time.sleep(600))
    sample(SMALL).open()


def answers_on_one_thread():
    sample(SMALL).check(sample(SMALL).open())


def answers():
    sample(LARGE).check(sample(LARGE).open())


def compiles_nothing():
    def refuse(*_):
        raise AssertionError("something was not in the cache")

    CacheFolder.write = refuse
    answers()


def killed_while_writing():
    """Half of the third entry is on disk, under its temporary name."""
    replace, written = os.replace, []

    def die(source, destination):
        written.append(destination)
        if len(written) == 3:
            os.truncate(source, Path(source).stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        replace(source, destination)

    os.replace = die
    answers()


def falls_back():
    ours = delegate.Delegate(["GpuAcc", BACKEND])
    sample(SMALL).check(sample(SMALL).open(ours))
    assert {node.backend for node in ours.report()} == {BACKEND}


if __name__ == "__main__":
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for scenario in sys.argv[3:]:
        name, *numbers = scenario.split(":")
        globals()[name](*map(int, numbers))
