"""The native loops that call a program's kernels. They have a kernel's signature too.

A schedule is a table with a row for each step. With several threads, a step's tasks are cut into an equal number
of chunks for each worker. A worker takes its own chunks first, which keeps data in the cache of the same core from
layer to layer, and then those that others have left; so one worker alone can finish, however late the rest are.
"""

from __future__ import annotations

from typing import NamedTuple

from delegate.lowering import View

from .codegen.instructions import pause
from .codegen.vector import BOOL, INT32, INT64, SCALAR, STATUS, Code, Index, Pointer, Value, maximum

LINE_WORDS = 16  # counters lie this far apart, so that no two share a cache line or its neighbour
MOST_CHUNKS = 64  # for each worker and step
_PATIENCE = 200  # spins for which a step on one thread is left to worker 0, whose cache it shares
_SPINS_BEFORE_YIELD = 2000


class Row(NamedTuple):
    """One step of a schedule."""

    function: int
    arguments: int
    first: int
    tasks: int
    workers: int = 1
    chunks: int = 1
    """For each of those workers."""
    done: int = 0
    """The chunks of this step and of all before it."""


class Patch(NamedTuple):
    """An argument that points into an input or an output, and so is set anew for each run."""

    argument: int
    tensor: int
    offset: int


def _pointer(address: Value) -> Pointer:
    return Pointer(address.code, INT64, address.code.assign(f"inttoptr {address} to ptr"))


def _fields(table: Pointer, index: Index, count: int) -> list[Value]:
    row = table.moved(index * count)
    return [row.moved(field).load() for field in range(count)]


def _call(function: Value, *arguments: Index | Pointer) -> None:
    code = function.code
    operands = ", ".join(str(code.as_index(x) if isinstance(x, int) else x) for x in arguments)
    code.assign(f"call i32 {_pointer(function).base}({operands})")


def _atomic_load(counter: Pointer) -> Value:
    return counter.code.emit(INT64, SCALAR, f"load atomic i64, {counter} acquire, align 8")


def _atomic_add(counter: Pointer, amount: Index) -> Value:
    return counter.code.emit(INT64, SCALAR, f"atomicrmw add {counter}, {counter.code.as_index(amount)} acq_rel")


def write_sequence(code: Code, schedule: View) -> None:
    """Run the steps from `begin` to `end`, each whole."""
    table, scratch = code.address(schedule), code.scratch(INT64, 0)
    with code.loop(code.begin, code.end) as loop:
        function, arguments, first, tasks, *_ = _fields(table, loop.index, len(Row._fields))
        _call(function, arguments, first, first + tasks, scratch)


def write_worker(code: Code, schedule: View, counters: View, scratch: View) -> None:
    """Be worker `begin` of `end`. Counter 0 is the chunks that are done, and the others are the workers' queues."""
    table, done, me = code.address(schedule), code.address(counters), code.begin
    own_scratch = code.address(scratch).moved(me * code.parameter(scratch.strides[0]))
    zero = code.as_index(0)
    with code.loop(0, code.parameter(schedule.shape[0])) as step:
        function, arguments, first, tasks, workers, chunks, goal = _fields(table, step.index, len(Row._fields))
        with code.when(workers.apply("equal", 1) & (me > 0)):
            _wait(code, done, goal, _PATIENCE)
        with code.loop(0, workers, carry=[zero]) as turn:
            owner = (me + turn.index).apply("remainder", workers)
            queue, base = done.moved((owner + 1) * LINE_WORDS), step.index * MOST_CHUNKS
            # A queue counts from `base` in this step, so it needs no reset between steps.
            with code.repeat(turn.carried) as attempt:
                seen = _atomic_load(queue)
                chunk = maximum(seen - base, 0)
                left = chunk < chunks
                taken = _take(queue, seen, chunk + base + 1, left)
                with code.when(taken):
                    index, total = owner * chunks + chunk, workers * chunks
                    begin, end = ((tasks * edge).apply("divide", total) + first for edge in (index, index + 1))
                    with code.when(begin < end):
                        _call(function, arguments, begin, end, own_scratch)
                attempt.carried, attempt.again = [attempt.carried[0] + taken.cast(INT64)], left
            turn.carried = attempt.carried
        with code.when(turn.carried[0] > 0):
            _atomic_add(done, turn.carried[0])
        _wait(code, done, goal, None)


def _take(queue: Pointer, seen: Value, following: Value, wanted: Value) -> Value:
    """Move the queue on if that is wanted and nobody else has; a needless attempt would take its cache line."""
    code = queue.code
    outcome = code.local(BOOL)
    outcome.store(code.constant(0, BOOL, SCALAR))
    with code.when(wanted):
        pair = code.assign(f"cmpxchg {queue}, {seen}, {following} acq_rel acquire")
        outcome.store(code.emit(BOOL, SCALAR, f"extractvalue {{i64, i1}} {pair}, 1"))
    return outcome.load()


def _wait(code: Code, done: Pointer, goal: Value, most_spins: int | None) -> None:
    with code.when(_atomic_load(done) < goal), code.repeat([code.as_index(0)]) as spin:
        (count,) = spin.carried
        pause(code)
        with code.when(count > _SPINS_BEFORE_YIELD):  # the worker that we wait for may need this core
            code.call("sched_yield", INT32, SCALAR)
        waiting = _atomic_load(done) < goal
        spin.carried, spin.again = [count + 1], waiting if most_spins is None else waiting & (count < most_spins)


class Team(NamedTuple):
    """How to run on several threads."""

    region: int
    worker: int
    worker_arguments: int
    workers: int
    counters: View
    vacancies: View
    """How many more runs may enter the thread pool now."""


def write_entry(code: Code, patches: View, sequence: Row, scratch: View, team: Team | None) -> str:
    """The NativeEntry, which finds the tensors' addresses in `begin`. Returns the function's result."""
    tensors, table = _pointer(code.begin), code.address(patches)
    with code.loop(0, code.parameter(patches.shape[0])) as loop:
        argument, tensor, offset = _fields(table, loop.index, len(Patch._fields))
        _pointer(argument).store(tensors.moved(tensor).load() + offset)
    status = code.address(View(STATUS, INT64, (), ()))
    status.store(code.as_index(0))
    alone = code.constant(1, BOOL, SCALAR)
    if team is not None:
        vacancies, counters = code.address(team.vacancies), code.address(team.counters)
        alone = _atomic_add(vacancies, -1) < 1
        with code.when(~alone):
            with code.loop(0, code.parameter(team.counters.size), LINE_WORDS) as loop:
                counters.moved(loop.index).store(code.as_index(0))
            _call(
                code.parameter(team.region), 0, *map(code.parameter, (team.worker, team.worker_arguments, team.workers))
            )
        _atomic_add(vacancies, 1)
    with code.when(alone):
        function, arguments, steps = map(code.parameter, (sequence.function, sequence.arguments, sequence.tasks))
        _call(function, arguments, 0, steps, code.address(scratch))
    return str(status.load().cast(INT32))
