"""The native loops that call a program's kernels. They have a kernel's signature too.

With several threads, a job's tasks are cut into an equal number of chunks for each worker. A worker takes its own
chunks first, which keeps data in the cache of the same core from layer to layer. At a barrier it takes those that
others have left; so one worker alone can finish, however late the rest are.
"""

from __future__ import annotations

from typing import NamedTuple

from delegate.lowering import View

from .codegen.instructions import pause
from .codegen.memory import prefetch
from .codegen.vector import BOOL, INT32, INT64, SCALAR, STATUS, Code, Index, Pointer, Value

LINE_WORDS = 16  # counters lie this far apart, so that no two share a cache line or its neighbour
_PATIENCE = 200  # spins before another worker's chunks are taken, since their data would have to follow
_SPINS_BEFORE_YIELD = 2000


class Call(NamedTuple):
    """A kernel and its range of tasks."""

    function: int
    arguments: int
    first: int
    tasks: int


_JOB_WORDS = len(Call._fields) + 3  # then its workers, their chunks, and the first job that must be done after it


class Patch(NamedTuple):
    """An argument that points into an input or an output, and so is set anew for each run."""

    argument: int
    tensor: int
    offset: int
    stride: int
    """From one round to the next."""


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


def write_sequence(code: Code, calls: View) -> None:
    """Run the steps from `begin` to `end`, each whole."""
    table, scratch = code.address(calls), code.scratch(INT64, 0)
    with code.loop(code.begin, code.end) as loop:
        function, arguments, first, tasks = _fields(table, loop.index, len(Call._fields))
        _call(function, arguments, first, first + tasks, scratch)


def write_worker(code: Code, jobs: View, queues: View, runs: View, scratch: View) -> None:
    """Be worker `begin` of `end`.

    Each job has a queue for each worker, which counts the chunks that were taken and those that are done. The counts
    go on from run to run, of which there were `runs` before this one.
    """
    table, lines, me = code.address(jobs), code.address(queues), code.begin
    own_scratch = code.address(scratch).moved(me * code.parameter(scratch.strides[0]))
    earlier_runs = code.address(runs).load()

    def queue_of(job: Index, owner: Index) -> Pointer:
        return lines.moved((code.end * job + owner) * LINE_WORDS)

    def drain(job: Index, owner: Value) -> None:
        function, arguments, first, tasks, workers, chunks, _ = _fields(table, job, _JOB_WORDS)
        queue = queue_of(job, owner)
        with code.repeat([code.as_index(0)]) as attempt:
            seen = _atomic_load(queue)
            chunk = seen - earlier_runs * chunks
            taken = _take(queue, seen, chunk < chunks)
            with code.when(taken):
                index, total = owner * chunks + chunk, workers * chunks
                begin, end = ((tasks * edge).apply("divide", total) + first for edge in (index, index + 1))
                with code.when(begin < end):
                    _call(function, arguments, begin, end, own_scratch)
            attempt.carried, attempt.again = [attempt.carried[0] + taken.cast(INT64)], chunk + 1 < chunks
        with code.when(attempt.carried[0] > 0):
            _atomic_add(queue.moved(1), attempt.carried[0])

    def see_done(job: Index) -> None:
        *_, workers, chunks, _since = _fields(table, job, _JOB_WORDS)
        with code.loop(0, workers) as turn:
            owner = (me + turn.index + 1).apply("remainder", workers)
            done, goal = queue_of(job, owner).moved(1), (earlier_runs + 1) * chunks
            with code.when(_atomic_load(done) < goal), code.repeat([code.as_index(0)]) as spin:
                (count,) = spin.carried
                pause(code)
                with code.when(count.apply("equal", _PATIENCE)):
                    drain(job, owner)
                with code.when(count > _SPINS_BEFORE_YIELD):  # the worker that we wait for may need this core
                    code.call("sched_yield", INT32, SCALAR)
                spin.carried, spin.again = [count + 1], _atomic_load(done) < goal

    with code.loop(0, code.parameter(jobs.shape[0])) as job:
        *_, workers, _chunks, since = _fields(table, job.index, _JOB_WORDS)
        prefetch(queue_of(job.index + 1, me), for_writing=True)
        with code.when(me < workers):
            drain(job.index, me)
        with code.when(since < job.index + 1), code.loop(since, job.index + 1) as earlier:
            see_done(earlier.index)


def _take(queue: Pointer, seen: Value, wanted: Value) -> Value:
    """Move the queue on if that is wanted and nobody else has; a needless attempt would take its cache line."""
    code = queue.code
    outcome = code.local(BOOL)
    outcome.store(code.constant(0, BOOL, SCALAR))
    with code.when(wanted):
        pair = code.assign(f"cmpxchg {queue}, {seen}, {seen + 1} acq_rel acquire")
        outcome.store(code.emit(BOOL, SCALAR, f"extractvalue {{i64, i1}} {pair}, 1"))
    return outcome.load()


class Team(NamedTuple):
    """How to run on several threads."""

    region: int
    worker: int
    worker_arguments: int
    workers: int
    runs: View
    vacancies: View
    """How many more runs may enter the thread pool now."""


def write_entry(code: Code, patches: View, sequence: Call, scratch: View, team: Team | None, rounds: int) -> str:
    """The NativeEntry, which finds the tensors' addresses in `begin`. Returns the function's result."""
    tensors, table = _pointer(code.begin), code.address(patches)
    status = code.address(View(STATUS, INT64, (), ()))
    status.store(code.as_index(0))
    with code.loop(0, code.parameter(rounds)) as round_:
        with code.loop(0, code.parameter(patches.shape[0])) as loop:
            argument, tensor, offset, stride = _fields(table, loop.index, len(Patch._fields))
            _pointer(argument).store(tensors.moved(tensor).load() + offset + stride * round_.index)
        _run(code, sequence, scratch, team)
    return str(status.load().cast(INT32))


def _run(code: Code, sequence: Call, scratch: View, team: Team | None) -> None:
    alone = code.constant(1, BOOL, SCALAR)
    if team is not None:
        vacancies, runs = code.address(team.vacancies), code.address(team.runs)
        alone = _atomic_add(vacancies, -1) < 1
        with code.when(~alone):
            _call(
                code.parameter(team.region), 0, *map(code.parameter, (team.worker, team.worker_arguments, team.workers))
            )
            runs.store(runs.load() + 1)
        _atomic_add(vacancies, 1)
    with code.when(alone):
        function, arguments, steps = map(code.parameter, (sequence.function, sequence.arguments, sequence.tasks))
        _call(function, arguments, 0, steps, code.address(scratch))
