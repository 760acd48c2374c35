"""How helper threads wait for runs. Python and C only have to call `serve` on each of them.

A helper spins for a moment after a run, so that it is there at once in a loop of runs, and then sleeps on a futex.
"""

from __future__ import annotations

from ..codegen.instructions import pause
from ..codegen.vector import INT32, INT64, SCALAR, Code, Index, Pointer, Value
from ..runtime.team import Word
from .atomics import as_pointer, atomic_add, atomic_load, atomic_store, call, first_argument

WORKER_WORD = 2  # in an executable's data: the function that helpers call
_SPIN_NANOSECONDS = 100_000
_FUTEX_SYSTEM_CALL = {"x86_64": 202, "aarch64": 98}
_FUTEX_WAIT, _FUTEX_WAKE = 128, 129  # within this process
_CLOCK_MONOTONIC = 1
_EVERYONE = 2**31 - 1
_DISMISSED = 1 - 2**62  # it makes the ticket negative, and changes the low half, which is all that a futex compares


def write_serve(code: Code) -> None:
    """`serve(team, number)`: be that helper, counted from 1, until the team is dismissed."""
    team = first_argument(code)
    ticket, sleepers, inside = (team.moved(word) for word in (Word.TICKET, Word.SLEEPERS, Word.INSIDE))
    with code.repeat([code.as_index(0)]) as serving:
        (seen,) = serving.carried
        deadline = _now(code) + _SPIN_NANOSECONDS
        with code.repeat() as spin:
            pause(code)
            spin.again = atomic_load(ticket).apply("equal", seen) & (_now(code) < deadline)
        with code.repeat() as sleep:
            with code.when(atomic_load(ticket).apply("equal", seen)):
                atomic_add(sleepers, 1)
                _futex(ticket, _FUTEX_WAIT, seen & 0xFFFFFFFF)
                atomic_add(sleepers, -1)
            latest = atomic_load(ticket)
            sleep.again = latest.apply("equal", seen)
        atomic_add(inside, 1)
        work = atomic_load(team.moved(Word.WORK))
        with code.when(work.apply("not_equal", 0) & (latest > 0)):
            data = as_pointer(work)
            call(data.moved(WORKER_WORD).load(), data, code.begin, 0, 0)
        atomic_add(inside, -1)
        serving.carried, serving.again = [latest], latest > 0


def write_dismiss(code: Code) -> None:
    """`dismiss(team)`: make each `serve` return."""
    _move_ticket(first_argument(code), _DISMISSED)


def announce(team: Pointer, data: Pointer) -> None:
    """Tell the helpers of a run of this executable. Of two callers at once, the later one gets them."""
    atomic_store(team.moved(Word.WORK), team.code.emit(INT64, SCALAR, f"ptrtoint {data} to i64"))
    _move_ticket(team, 1)


def _move_ticket(team: Pointer, amount: int) -> None:
    atomic_add(team.moved(Word.TICKET), amount)
    with team.code.when(atomic_load(team.moved(Word.SLEEPERS)) > 0):
        _futex(team.moved(Word.TICKET), _FUTEX_WAKE, _EVERYONE)


def _futex(word: Pointer, operation: int, value: Index) -> None:
    code = word.code
    number, action, value, no_timeout = map(
        code.as_index, (_FUTEX_SYSTEM_CALL[code.target.architecture], operation, value, 0)
    )
    code.call("syscall", INT64, SCALAR, number, word, action, value, no_timeout)


def _now(code: Code) -> Value:
    time = code.local(INT64, 2)
    code.call("clock_gettime", INT32, SCALAR, code.constant(_CLOCK_MONOTONIC, INT32, SCALAR), time)
    return time.load() * 10**9 + time.moved(1).load()
