"""How a run calls for the helper threads, which wait for it in `native/team.c`."""

from __future__ import annotations

import enum

from ..codegen.vector import INT64, SCALAR, Pointer
from .atomics import atomic_add, atomic_load, atomic_store

_FUTEX_SYSTEM_CALL = {"x86_64": 202, "aarch64": 98}
_FUTEX_WAKE = 129  # within this process
_EVERYONE = 2**31 - 1


class Word(enum.IntEnum):
    """Of `shared_words` in that file."""

    HAS_HELPERS = 0
    TICKET = 1
    WORK = 2
    SLEEPERS = 8


def announce(team: Pointer, data: Pointer) -> None:
    """Tell the helpers of a run of this executable. Of two callers at once, the later one gets them."""
    code, ticket = team.code, team.moved(Word.TICKET)
    atomic_store(team.moved(Word.WORK), code.emit(INT64, SCALAR, f"ptrtoint {data} to i64"))
    atomic_add(ticket, 1)
    with code.when(atomic_load(team.moved(Word.SLEEPERS)) > 0):
        number, wake, count = map(code.as_index, (_FUTEX_SYSTEM_CALL[code.target.architecture], _FUTEX_WAKE, _EVERYONE))
        code.call("syscall", INT64, SCALAR, number, ticket, wake, count)
