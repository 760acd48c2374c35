"""Atomic operations and indirect calls, which the driver needs and ordinary kernels do not.

Arm reorders plain loads and stores. So data that one thread hands to another is followed by a release store, and read
after an acquire load. That word is a block's run count for its inputs, and a queue's count for its results. Where each
side writes one word and then reads the other's, as in `announce`, all four accesses are sequentially consistent.
"""

from __future__ import annotations

import enum

from ..codegen.vector import BOOL, INT64, SCALAR, Code, Index, Pointer, Value
from ..target import FUTEX_SYSTEM_CALLS

_FUTEX_WAKE = 129  # FUTEX_WAKE_PRIVATE
_EVERYONE = 2**31 - 1


class Word(enum.IntEnum):
    """Positions in `shared_words` of `native/team.c`, where the helper threads wait for a run."""

    HAS_HELPERS = 0
    TICKET = 1
    WORK = 2
    SLEEPERS = 8


def first_argument(code: Code) -> Pointer:
    """The function's first argument, as a pointer to words."""
    return Pointer(code, INT64, "%arguments")


def as_pointer(address: Value) -> Pointer:
    """An address as a pointer to words."""
    return address.pointing_to(INT64)


def call(function: Value, *arguments: Index | Pointer) -> None:
    """Call the function at an address, and ignore its result."""
    code = function.code
    operands = ", ".join(str(code.as_index(x) if isinstance(x, int) else x) for x in arguments)
    code.assign(f"call i32 {as_pointer(function).base}({operands})")


def atomic_load(word: Pointer) -> Value:
    """A sequentially consistent load."""
    return word.code.emit(INT64, SCALAR, f"load atomic i64, {word} seq_cst, align 8")


def atomic_store(word: Pointer, value: Value) -> None:
    """A release store: a thread that loads this value also sees everything that was written before it."""
    word.code.write(f"store atomic {value}, {word} release, align 8")


def atomic_add(word: Pointer, amount: Index) -> None:
    """A sequentially consistent addition."""
    word.code.assign(f"atomicrmw add {word}, {word.code.as_index(amount)} seq_cst")


def take_ticket(counter: Pointer, seen: Value, wanted: Value) -> Value:
    """Compare-and-swap `seen` to `seen + 1`. Tried only if `wanted`, since even a failure steals the cache line."""
    code = counter.code
    outcome = code.local(BOOL)
    outcome.store(code.constant(0, BOOL, SCALAR))
    with code.when(wanted):
        pair = code.assign(f"cmpxchg {counter}, {seen}, {seen + 1} acq_rel acquire")
        outcome.store(code.emit(BOOL, SCALAR, f"extractvalue {{i64, i1}} {pair}, 1"))
    return outcome.load()


def announce(team: Pointer, data: Pointer) -> None:
    """Offer a run of this executable to the helper threads. If two callers do so at once, the later one gets them."""
    code, ticket = team.code, team.moved(Word.TICKET)
    atomic_store(team.moved(Word.WORK), code.emit(INT64, SCALAR, f"ptrtoint {data} to i64"))
    atomic_add(ticket, 1)
    with code.when(atomic_load(team.moved(Word.SLEEPERS)) > 0):
        number, wake, count = map(code.as_index, (FUTEX_SYSTEM_CALLS[code.target.architecture], _FUTEX_WAKE, _EVERYONE))
        code.call("syscall", INT64, SCALAR, number, ticket, wake, count)
