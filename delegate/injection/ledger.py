"""Records whether each model got the delegate, for the summary line that is printed on standard error at exit.

The topmost Python process prints it. Its descendants write their entries into a pipe of that process, which they open
through /proc. So no descriptor has to be inherited, and no file is left behind, however the program ends.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is not loaded yet
import atexit
import os
import sys

PROGRAM_VARIABLE = "DELEGATE_INSTALL_PROGRAM"
"""The id of the process that the user started. Only that process reports that no model was opened."""
OUT_OF_REACH = "only its Python classes can be given the delegate from outside"
_PIPE_VARIABLE = "DELEGATE_INSTALL_LEDGER"
_SHOWN, _PIPE_BYTES = 8, 1 << 16
_HIGH_DESCRIPTORS = range(255, 63, -1)  # a program may rely on which low descriptors are free
_entries: list[str] = []


def start() -> None:
    """Make this process print the summary at exit, unless an ancestor will."""
    if _pipe():
        return
    reading, writing = os.pipe()
    if free := next((number for number in _HIGH_DESCRIPTORS if _identity(f"/proc/self/fd/{number}") is None), None):
        try:
            os.dup2(reading, free, inheritable=False)
        except OSError:  # the number is above the limit on open files
            pass
        else:
            path = f"/proc/{os.getpid()}/fd/{free}"
            os.environ[_PIPE_VARIABLE] = f"{path} {_identity(path)}"
    os.close(reading)
    os.close(writing)
    atexit.register(_report, os.getpid())


def note(entry: str) -> None:
    """Add one line of text to the summary."""
    if entry in _entries:
        return
    _entries.append(entry)
    if path := _pipe():
        try:
            with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
                pipe.write(f"{entry}\n".encode(errors="replace"))
        except OSError:  # the ancestor has just exited
            pass


def _pipe() -> str | None:
    """The pipe's path. None if its process has exited, or has closed the descriptor and perhaps reused its number."""
    path, _, identity = os.environ.get(_PIPE_VARIABLE, "").partition(" ")
    return path if _identity(path) == identity else None


def _identity(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_dev}:{status.st_ino}"


def _report(process: int) -> None:
    if os.getpid() != process or not sys.__stderr__:  # a forked child inherits the exit handlers
        return
    entries = list(dict.fromkeys([*_entries_in_pipe(), *_entries]))
    if len(entries) > _SHOWN:
        entries[_SHOWN:] = [f"and {len(entries) - _SHOWN} more"]
    if entries or os.environ.get(PROGRAM_VARIABLE) == str(process):
        line = f"multidelegate: {'; '.join(entries) or _why_none()}\n"
        try:  # a standard error that is closed or broken must not change the exit status
            _signal.signal(_signal.SIGPIPE, _signal.SIG_IGN)
            os.write(sys.__stderr__.fileno(), line.encode(sys.__stderr__.encoding, "backslashreplace"))
        except (OSError, ValueError):
            pass


def _why_none() -> str:
    if library := next(filter(has_tflite, _foreign_libraries()), None):
        return f"no model was taken: the program reaches TFLite through ctypes or C++, in {library}; {OUT_OF_REACH}"
    return "no model was taken, as the program made no Interpreter or CompiledModel in Python"


def _foreign_libraries() -> list[str]:
    """The loaded libraries, except those behind the Python classes that we patch."""
    hosts = [f"/{name}/" for name in ("ai_edge_litert", "tflite_runtime", "tensorflow") if name in sys.modules]
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            paths = {"/" + line.rstrip("\n").partition("/")[2] for line in maps if " r-xp " in line and "/" in line}
    except OSError:
        return []
    return sorted(path for path in paths if not any(host in path for host in hosts))


def has_tflite(path: str) -> bool:
    """Whether the file is an ELF binary that contains or calls TFLite, judging by its symbols and strings."""
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"\x7fELF" and any(b"TfLite" in x for x in iter(lambda: file.read(1 << 20), b""))
    except OSError:
        return False


def _entries_in_pipe() -> list[str]:
    if not (path := _pipe()):
        return []
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        return (pipe.read(_PIPE_BYTES) or b"").decode(errors="replace").splitlines()
