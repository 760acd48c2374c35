"""The threads that help an interpreter's own with its runs. `link/team_code.py` has what they do."""

from __future__ import annotations

import enum
import importlib.util
import os
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np

from delegate.backend import aligned_bytes
from delegate.backend.machine_code import MappedCode
from delegate.backend.machine_code.image import may_make_memory_executable
from delegate.backend.machine_code.llvm_lock import LOCK
from delegate.errors import BackendWarning

from .executable import Functions, KernelFunction

_FORKED_WITHOUT_EXEC = 0x40
_TEAM_BYTES = 256


class Word(enum.IntEnum):
    """The state that a team's threads share. What the caller writes and what helpers write lie on different lines."""

    IS_OPEN = 0
    """Until it is set, the caller runs alone."""
    TICKET = 1
    """It counts the runs, and helpers sleep on it. Negative once they are dismissed."""
    WORK = 2
    """The data of the executable that ran last."""
    SLEEPERS = 8
    INSIDE = 16
    """The helpers that may be using some executable's memory."""


class Team:
    """Its helpers stay in one parallel region of Numba's, where they sleep between runs, until it is collected."""

    starts_quickly = False
    """Whether some team has started before, so that Numba is loaded."""

    def __init__(self, threads: int) -> None:
        limit = os.environ.get("NUMBA_NUM_THREADS", "")
        self.size = max(min(threads, int(limit) if limit.isdecimal() else len(os.sched_getaffinity(0))), 1)
        """With the caller."""
        self._words = aligned_bytes(_TEAM_BYTES).view(np.int64)
        self.address: int = self._words.ctypes.data
        self._arrived: threading.Event | None = None
        self._retired: list[object] = []

    @property
    def is_complete(self) -> bool:
        return self._arrived is not None and (Team.starts_quickly or self._arrived.is_set())

    def start(self, code: MappedCode, functions: Functions) -> None:
        """Returns at once. Helpers join whatever run is under way when they arrive."""
        if self._arrived is not None or not threading.main_thread().is_alive():  # the program is ending
            return
        self._arrived = threading.Event()
        _started.add(self)
        held = code, self._words, self._retired
        arguments = code.address + functions.serve, self.address, self.size - 1, self._arrived, held
        weakref.finalize(self, _dismiss, code.address + functions.dismiss, self.address, held).atexit = False
        try:
            threading.Thread(target=_lead, args=arguments, name="multidelegate helper", daemon=True).start()
            self._words[Word.IS_OPEN] = 1
        except RuntimeError as error:
            self._arrived.set()
            warnings.warn(f"CpuAcc runs on one thread: {error}", BackendWarning, stacklevel=2)

    def wait(self) -> None:
        if self._arrived is not None and threading.main_thread().is_alive():  # at exit, nothing may load Numba
            self._arrived.wait()

    def retire(self, data_address: int, memory: object) -> None:
        """A run does not wait for helpers that have no work left, so its memory must last until they have noticed."""
        if self._words[Word.WORK] == data_address:
            self._words[Word.WORK] = 0
        self._retired.append(memory)
        count = len(self._retired)
        with threading.Lock():  # a fence between that store and this load
            if not self._words[Word.INSIDE]:
                del self._retired[:count]

    def _lose_helpers(self) -> None:
        self._words[Word.IS_OPEN] = self._words[Word.INSIDE] = 0
        self._arrived = threading.Event()
        self._arrived.set()


def _lead(serve: int, team: int, helpers: int, arrived: threading.Event, _held: object) -> None:
    """Have each helper call `serve`. Where no region of Numba's can be kept open, plain threads do."""
    try:
        region = _numba_region()
    finally:
        Team.starts_quickly = True
        arrived.set()
    if region:
        KernelFunction(region)(0, serve, team, helpers)
        return

    def help_as(number: int, _held: object = _held) -> None:
        KernelFunction(serve)(team, number, 0, 0)

    for number in range(2, helpers + 1):
        threading.Thread(target=help_as, args=[number], name="multidelegate helper", daemon=True).start()
    help_as(1)


def _numba_region() -> int | None:
    if _was_forked() or not may_make_memory_executable():  # either would make Numba kill the process
        return None
    if not importlib.util.find_spec("numba"):  # it is left out where it would downgrade NumPy
        return None
    try:
        with LOCK:
            from .numba_region import region_address

            return region_address()
    except Exception as error:
        warnings.warn(f"CpuAcc uses plain threads, since Numba's failed: {error!r}", BackendWarning, stacklevel=1)
        return None


def _dismiss(function: int, team: int, _held: object) -> None:
    KernelFunction(function)(team, 0, 0, 0)


def _was_forked() -> bool:
    """Linux marks a process that has not called exec since its fork."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return _forked
    return _forked or bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _after_fork() -> None:
    global _forked
    _forked = True
    for team in _started:
        team._lose_helpers()


_forked = False
_started: weakref.WeakSet[Team] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
