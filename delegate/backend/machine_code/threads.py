"""Runs LLVM on background threads, while the caller generates further modules.

That also shields llvmlite from Ctrl-C, which Python handles only on the main thread. Its objects transfer ownership of
native memory in several Python steps, so an exception between two of them would cause a double free, and its finalisers
and callbacks would swallow the exception.
"""

from __future__ import annotations

import contextlib
import functools
import logging  # noqa: F401  (so a fork takes its lock after our gate, since a thread in the gate may need it)
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...exits import at_the_end
from ...native import usable_cpus
from ..system import load_library, on_fork
from .cpu import Machine

_MOST_THREADS = 8  # llvmlite parses one module at a time, so more threads would only wait
# A thread needs the GIL after each of its twenty calls into LLVM per module. At Python's usual switch interval of 5 ms,
# it would spend ten times as long waiting as working.
_SWITCH_SECONDS = 2e-5
_STOP = 0, ""  # sorts after every module


class _Gate:
    """A shared lock: any number of threads may be in LLVM at once, and `close` waits until they have all left."""

    def __init__(self) -> None:
        self._entrance = threading.RLock()
        self._inside: set[threading.Lock] = set()

    @contextlib.contextmanager
    def passed(self) -> Iterator[None]:
        with (presence := threading.Lock()):
            with self._entrance:
                self._inside.add(presence)
            try:
                yield
            finally:
                self._inside.remove(presence)

    def close(self) -> None:
        self._entrance.acquire()
        for presence in self._inside.copy():
            with presence:
                pass

    def open(self) -> None:
        self._entrance.release()


# No thread may be inside LLVM when the process forks, or when LLVM's globals are destroyed at exit.
_gate = _Gate()
on_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.open)
at_the_end(_gate.close)


def warm_up(
    libraries: Sequence[Path], sources: Sequence[str], machine: Machine, keep: Callable[[str, bytes], None]
) -> None:
    """If there is a second core, load LLVM and compile these modules in the background. Nothing waits for that."""

    def load_and_compile() -> None:
        for library in libraries:
            load_library(library)
        from .llvm import Compiler

        compiler = Compiler(machine)
        for source in sources:
            keep(source, compiler.emit_object(source))

    def work() -> None:
        """Freeing the compiler also calls LLVM, so that must happen inside the gate."""
        with _gate.passed(), contextlib.suppress(Exception):  # the real compilation will raise any error again
            load_and_compile()

    if usable_cpus() > 1:
        _started(work)


def _started(work: Callable[[], None]) -> threading.Thread | None:
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive():  # the program is exiting, so the gate may be closed
        return None
    thread = threading.Thread(target=work, name="multidelegate compiler", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # out of threads, or Python is shutting down
        return None
    return thread


class CompilerThreads:
    """A thread pool that compiles modules of LLVM text into ELF objects. It must be closed."""

    def __init__(self, machine: Machine) -> None:
        from .llvm import Compiler

        self._new_compiler, self._cpus = functools.partial(Compiler, machine), min(usable_cpus(), _MOST_THREADS)
        self._waiting: queue.PriorityQueue[tuple[int, str]] = queue.PriorityQueue()
        self._done: queue.SimpleQueue[tuple[str, bytes] | Exception] = queue.SimpleQueue()
        self._count = 0
        self._threads: list[threading.Thread] = []
        self._is_closed = False
        self._usual_switch_seconds = sys.getswitchinterval()

    def add(self, source: str) -> None:
        """Queue a module."""
        self._waiting.put((-len(source), source))  # longest first, so that all threads finish together
        self._count += 1
        if len(self._threads) < self._cpus - 1 and self._start_thread():  # leave a core for the caller
            sys.setswitchinterval(min(_SWITCH_SECONDS, self._usual_switch_seconds))

    def results(self) -> Iterator[tuple[str, bytes]]:
        """Yield (source, object code) as each module finishes. No more modules may be added."""
        for _ in range(min(self._cpus - len(self._threads), self._waiting.qsize())):
            self._start_thread()
        self._waiting.put(_STOP)
        if not self._threads:
            self._work()
        for _ in range(self._count):
            if isinstance(result := self._done.get(), Exception):
                raise result
            yield result
        for thread in self._threads:
            thread.join()

    def close(self) -> None:
        """Stop the threads. After an error or Ctrl-C, each finishes only the module that it has begun."""
        self._is_closed = True
        self._waiting.put(_STOP)
        if sys.getswitchinterval() <= _SWITCH_SECONDS < self._usual_switch_seconds / 2:
            sys.setswitchinterval(self._usual_switch_seconds)

    def _start_thread(self) -> bool:
        if thread := _started(self._work):
            self._threads.append(thread)
        return thread is not None

    def _work(self) -> None:
        compiler = self._new_compiler()
        while (source := self._waiting.get()[1]) and not self._is_closed:
            try:
                with _gate.passed():
                    self._done.put((source, compiler.emit_object(source)))
            except Exception as error:
                self._done.put(error)
        self._waiting.put(_STOP)  # for the next thread
        with _gate.passed():
            del compiler
