"""What became of each model, in a file to which all the processes of a program append."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..text import printable

VARIABLE = "DELEGATE_INSTALL_LEDGER"
_SHOWN = 8
_written: set[tuple[str, str]] = set()


def create() -> str:
    descriptor, path = tempfile.mkstemp(prefix="multidelegate-")
    os.close(descriptor)
    return path


def note_taken(model: str, nodes_by_backend: Mapping[str, int], node_count: int) -> None:
    taken = sum(nodes_by_backend.values())
    if taken:
        _note(f"took {model} ({taken} of {node_count} nodes on {', '.join(nodes_by_backend)})")
    else:
        note_left(model, "no backend took a node; see delegate explain")


def note_left(model: str, reason: str) -> None:
    _note(f"left {model} ({reason})")


def close(path: str) -> str:
    """Deletes the file, and gives its entries as one line."""
    try:
        entries = list(dict.fromkeys(Path(path).read_text(encoding="utf-8").splitlines()))
        os.unlink(path)
    except FileNotFoundError:
        entries = [f"the list of models, {path}, was deleted while the program ran"]
    if len(entries) > _SHOWN:
        entries[_SHOWN:] = [f"and {len(entries) - _SHOWN} more"]
    none = "no model was taken, as none was opened by a Python that has this package and reads PYTHONPATH"
    return f"multidelegate: {'; '.join(entries) or none}"


def _note(entry: str) -> None:
    path = os.environ.get(VARIABLE, "")
    if (path, entry) not in _written:
        _written.add((path, entry))
        # The file is gone if this process has outlived the program.
        with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
            file.write(f"{printable(entry)}\n".encode())
