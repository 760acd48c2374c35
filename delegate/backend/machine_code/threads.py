"""Runs LLVM on threads of its own, while the caller writes further modules.

That also keeps llvmlite away from Ctrl-C, which Python handles on the main thread alone. Its objects hand native memory
to each other in several Python steps, so an exception between two of them would free it twice, and its finalisers and
callbacks would swallow the exception.
"""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
from collections.abc import Iterator

from ...exits import at_the_end
from ...native import usable_cpus
from ..system import on_fork
from .cpu import Machine
from .llvm import Compiler

_MOST_THREADS = 8  # llvmlite parses one module at a time, so more threads would only wait
# A thread needs the GIL after each of its twenty calls into LLVM for a module. At Python's usual interval of 5 ms, it
# would wait for the caller ten times as long as it works.
_SWITCH_SECONDS = 2e-5
_STOP = 0, ""  # sorts after every module


class _Gate:
    """Any number of threads may be in LLVM at once. Closing the gate waits until they have all left."""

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


# A forked child must not inherit LLVM in the middle of a call, and no thread may be in it when its globals go.
_gate = _Gate()
on_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.open)
at_the_end(_gate.close)


class CompilerThreads:
    """Turns modules of LLVM text into ELF objects. It must be closed."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._cpus = machine, min(usable_cpus(), _MOST_THREADS)
        self._waiting: queue.PriorityQueue[tuple[int, str]] = queue.PriorityQueue()
        self._done: queue.SimpleQueue[tuple[str, bytes] | Exception] = queue.SimpleQueue()
        self._count = self._threads = 0
        self._is_closed = False
        self._usual_switch_seconds = sys.getswitchinterval()

    def add(self, source: str) -> None:
        self._waiting.put((-len(source), source))  # the short ones last, so that all threads end together
        self._count += 1
        if self._threads < self._cpus - 1 and self._start_thread():  # the caller still needs a core
            sys.setswitchinterval(min(_SWITCH_SECONDS, self._usual_switch_seconds))

    def results(self) -> Iterator[tuple[str, bytes]]:
        """Each module with its object, as soon as that is ready. No more can be added."""
        for _ in range(min(self._cpus - self._threads, self._waiting.qsize())):
            self._start_thread()
        self._waiting.put(_STOP)
        if not self._threads:
            self._work()
        for _ in range(self._count):
            if isinstance(result := self._done.get(), Exception):
                raise result
            yield result

    def close(self) -> None:
        """After an error or Ctrl-C, each thread only finishes the module that it has begun."""
        self._is_closed = True
        self._waiting.put(_STOP)
        if sys.getswitchinterval() <= _SWITCH_SECONDS < self._usual_switch_seconds / 2:
            sys.setswitchinterval(self._usual_switch_seconds)

    def _start_thread(self) -> bool:
        main = threading.main_thread()
        if threading.current_thread() is main and not main.is_alive():  # the program is ending: the gate may be closed
            return False
        try:
            threading.Thread(target=self._work, name="multidelegate compiler", daemon=True).start()
        except RuntimeError:  # the system has no more, or Python allows none as the program ends
            return False
        self._threads += 1
        return True

    def _work(self) -> None:
        compiler = Compiler(self._machine)
        while (source := self._waiting.get()[1]) and not self._is_closed:
            try:
                with _gate.passed():
                    self._done.put((source, compiler.emit_object(source)))
            except Exception as error:
                self._done.put(error)
        self._waiting.put(_STOP)  # for the next thread
        with _gate.passed():
            del compiler
