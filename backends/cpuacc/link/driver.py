"""The native loops that call a program's kernels. They are the same for all programs, and have a kernel's signature.

A run goes from block to block on the calling thread, which offers each large enough block to the helper threads.

With several threads, a job's tasks are divided into an equal number of chunks for each worker. A worker takes its own
chunks first, which keeps data in the same core's cache from layer to layer. At a barrier it steals the chunks that
others have left, so one worker can finish alone, however late the rest are.
"""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple

from ..codegen.instructions import float_mode, pause, set_float_mode
from ..codegen.memory import prefetch
from ..codegen.vector import BOOL, INT32, INT64, SCALAR, UINT8, Code, Index, Pointer, Value, maximum, minimum, select
from ..target import Target
from .atomics import (
    Word,
    announce,
    as_pointer,
    atomic_add,
    atomic_load,
    atomic_store,
    call,
    first_argument,
    take_ticket,
)

LINE_BYTES = 128  # counters lie this far apart, so that no two share a cache line or its neighbour
_CHUNKS_PER_WORKER = 8
_PATIENCE = 200  # spins before stealing another worker's chunks, whose data is in that worker's cache
_SPINS_BEFORE_YIELD = 2000


class Header(enum.IntEnum):
    """The first words of an executable's data, which is the first argument of each function here."""

    TEAM = 0
    THREADS = 1
    """The loader fills in TEAM and THREADS."""
    WORKER = 2
    """The function that helpers call."""
    RUN_STEPS = enum.auto()
    SCRATCH = enum.auto()
    """The first thread's scratch memory."""
    QUEUES = enum.auto()
    """The first thread's queues: a cache line that says which run it has joined, and then a line for each job."""
    THREAD_BYTES = enum.auto()
    """The stride from one thread's scratch and queues to the next one's. The loader fills it in."""
    ROUNDS = enum.auto()
    PATCHES = enum.auto()
    PATCH_COUNT = enum.auto()
    CALLS = enum.auto()
    JOBS = enum.auto()
    BLOCKS = enum.auto()
    BLOCK_COUNT = enum.auto()
    SHARED_BLOCK = 16
    """The block that was last offered to the helpers. This word and the later ones change with each run."""
    FLOAT_MODE = enum.auto()
    STATUS = enum.auto()


class CallRow(NamedTuple):
    """A kernel and its range of tasks."""

    function: object
    arguments: object
    first: int
    tasks: int


class JobRow(NamedTuple):
    """A call whose tasks are shared among threads."""

    function: object
    arguments: object
    first: int
    tasks: int
    most_workers: int
    most_chunks: int
    awaited: int
    """The first of the jobs that must finish before the next job begins. If it is the next job itself, none must."""


class BlockRow(NamedTuple):
    """A basic block: its ranges of calls and of jobs, and its successors."""

    first_call: int
    end_call: int
    first_job: int
    end_job: int
    least_threads: int
    flag: object
    """The address of a bool, or 0."""
    following: int
    otherwise: int
    shared_runs: int = 0
    """How many multithreaded runs of the block have begun."""
    runs: int = 0
    """How often the block has run, for profiles."""


class Patch(NamedTuple):
    """An argument that points into an input or an output, and so must be set for each run."""

    argument: object
    tensor: int
    offset: int
    stride: int
    """The bytes from one round's part of the tensor to the next round's."""


class Driver(NamedTuple):
    """The LLVM text of each function."""

    run: str
    run_steps: str
    worker: str


@functools.cache
def write_driver(architecture: str) -> Driver:
    """Generate the driver's three functions."""
    codes = [Code(Target(architecture, frozenset())) for _ in Driver._fields]
    writers = _write_run, _write_run_steps, _write_worker
    return Driver(*(code.source(write(code) or "i32 0") for write, code in zip(writers, codes, strict=True)))


def _read(code: Code, word: Header) -> Value:
    return first_argument(code).moved(word).load()


def _row(table: Value, index: Index, width: int) -> list[Value]:
    row = as_pointer(table).moved(index * width)
    return [row.moved(field).load() for field in range(width)]


def _block_word(code: Code, block: Index, field: str) -> Pointer:
    return as_pointer(_read(code, Header.BLOCKS)).moved(block * len(BlockRow._fields) + BlockRow._fields.index(field))


def _write_run(code: Code) -> str:
    """`run(data, tensors)`, the NativeEntry. Each round takes the next part of every input and output."""
    data, tensors = first_argument(code), as_pointer(code.begin)
    data.moved(Header.STATUS).store(code.as_index(0))
    team, is_shared = _read(code, Header.TEAM), code.local(BOOL)
    is_shared.store(code.constant(0, BOOL, SCALAR))
    with code.when(team.apply("not_equal", 0)):
        is_shared.store(as_pointer(team).moved(Word.HAS_HELPERS).load() > 0)
    patches = _read(code, Header.PATCH_COUNT)
    rounds = _read(code, Header.ROUNDS)
    with code.when(rounds > 0), code.loop(0, rounds) as round_:
        with code.when(patches > 0), code.loop(0, patches) as patch:
            argument, tensor, offset, stride = _row(_read(code, Header.PATCHES), patch.index, len(Patch._fields))
            as_pointer(argument).store(tensors.moved(tensor).load() + offset + stride * round_.index)
        with code.repeat([code.as_index(0)]) as walk:
            following = _write_block(code, walk.carried[0], is_shared.load())
            # Stop after a failure: the values are then garbage, and a loop that depends on them might never end.
            is_sound = _read(code, Header.STATUS).apply("equal", 0)
            walk.carried, walk.again = [following], (following < _read(code, Header.BLOCK_COUNT)) & is_sound
    return str(_read(code, Header.STATUS).cast(INT32))


def _write_block(code: Code, block: Value, has_helpers: Value) -> Value:
    """Run one block, and return the number of the next."""
    data = first_argument(code)
    row = _row(_read(code, Header.BLOCKS), block, len(BlockRow._fields))
    first, end, first_job, end_job, least_threads, flag, following, otherwise, shared_runs, runs = row
    _block_word(code, block, "runs").store(runs + 1)
    is_shared = has_helpers & (first_job < end_job) & ~(_read(code, Header.THREADS) < least_threads)
    with code.when(is_shared):
        data.moved(Header.FLOAT_MODE).store(float_mode(code))
        atomic_store(_block_word(code, block, "shared_runs"), shared_runs + 1)
        atomic_store(data.moved(Header.SHARED_BLOCK), block)
        announce(as_pointer(_read(code, Header.TEAM)), data)
        call(_read(code, Header.WORKER), data, 0, 0, 0)
    with code.when(~is_shared):
        call(_read(code, Header.RUN_STEPS), data, first, end, 0)
    chosen = code.local(INT64)
    chosen.store(following)
    with code.when(flag.apply("not_equal", 0)):
        chosen.store(select(as_pointer(flag).cast(UINT8).load().cast(BOOL), following, otherwise))
    return chosen.load()


def _write_run_steps(code: Code) -> None:
    """Run the steps from `begin` to `end` on this thread. If no scratch memory is given, use the first thread's."""
    given = code.scratch(INT64, 0).address()
    scratch, calls = select(given.apply("equal", 0), _read(code, Header.SCRATCH), given), _read(code, Header.CALLS)
    with code.when(code.begin < code.end), code.loop(code.begin, code.end) as loop:
        function, arguments, first, tasks = _row(calls, loop.index, len(CallRow._fields))
        call(function, arguments, first, first + tasks, scratch)


def _write_worker(code: Code) -> None:
    """Act as worker number `begin` in the latest run of the block that was offered last.

    Each job has a queue per worker, which counts the chunks that were taken and those that are done. The counts are not
    reset between runs. So a helper that is still in a finished run finds nothing to do, and nobody has to wait for it.
    """
    me, block = code.begin, atomic_load(first_argument(code).moved(Header.SHARED_BLOCK))
    this_run = atomic_load(_block_word(code, block, "shared_runs"))
    first_job, end_job = (_block_word(code, block, field).load() for field in ("first_job", "end_job"))
    presence = this_run * _read(code, Header.BLOCK_COUNT) + block
    threads, jobs, stride = (_read(code, word) for word in (Header.THREADS, Header.JOBS, Header.THREAD_BYTES))
    scratch, queues = _read(code, Header.SCRATCH) + me * stride, as_pointer(_read(code, Header.QUEUES)).cast(UINT8)

    def queue_of(job: Index, owner: Index) -> Pointer:
        return queues.moved(stride * owner + (job + 1) * LINE_BYTES).cast(INT64)

    def shares_of(job: Index) -> tuple[Value, Value]:
        """The job's number of workers, and the number of chunks per worker."""
        *_, most_workers, most_chunks, _awaited = _row(jobs, job, len(JobRow._fields))
        workers = minimum(threads, most_workers)
        return workers, maximum(minimum(_divided(most_chunks, workers), _CHUNKS_PER_WORKER), 1)

    def drain(job: Index, owner: Value) -> None:
        function, arguments, first, tasks, *_ = _row(jobs, job, len(JobRow._fields))
        (workers, chunks), queue = shares_of(job), queue_of(job, owner)
        with code.repeat([code.as_index(0)]) as attempt:
            seen = atomic_load(queue)
            chunk = seen - (this_run - 1) * chunks
            taken = take_ticket(queue, seen, chunk < chunks)
            with code.when(taken):
                index, total = owner * chunks + chunk, workers * chunks
                begin, end = ((tasks * edge).apply("divide", total) + first for edge in (index, index + 1))
                with code.when(begin < end):
                    call(function, arguments, begin, end, scratch)
            attempt.carried, attempt.again = [attempt.carried[0] + taken.cast(INT64)], chunk + 1 < chunks
        with code.when(attempt.carried[0] > 0):
            atomic_add(queue.moved(1), attempt.carried[0])

    def see_done(job: Index) -> None:
        workers, chunks = shares_of(job)
        with code.loop(0, workers) as other:
            owner = (me + other.index + 1).apply("remainder", workers)
            done, goal = queue_of(job, owner).moved(1), this_run * chunks
            with code.when(atomic_load(done) < goal):
                has_joined = atomic_load(queue_of(-1, owner)).apply("equal", presence)
                with code.repeat([select(has_joined, code.as_index(0), _PATIENCE)]) as spin:
                    (count,) = spin.carried
                    pause(code)
                    with code.when(count.apply("equal", _PATIENCE)):
                        drain(job, owner)
                    with code.when(count > _SPINS_BEFORE_YIELD):  # the worker that we wait for may need this core
                        code.call("sched_yield", INT32, SCALAR)
                    spin.carried, spin.again = [count + 1], atomic_load(done) < goal

    atomic_store(queue_of(-1, me), presence)
    with code.when(me > 0):
        set_float_mode(_read(code, Header.FLOAT_MODE))
    with code.when(this_run > 0), code.loop(first_job, end_job) as job:
        *_, most_workers, _most_chunks, awaited = _row(jobs, job.index, len(JobRow._fields))
        prefetch(queue_of(job.index + 1, me), for_writing=True)
        with code.when(me < most_workers):
            drain(job.index, me)
        with code.when(awaited < job.index + 1), code.loop(awaited, job.index + 1) as earlier:
            see_done(earlier.index)


def _divided(dividend: Value, divisor: Value) -> Value:
    """Divide small counts, for which the narrow instruction is faster."""
    return dividend.cast("u4").apply("divide", divisor.cast("u4")).cast(INT64)
