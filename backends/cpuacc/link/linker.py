"""Gathers steps into an Executable: one image of their code, and tables in which every address is relative."""

from __future__ import annotations

import array
import functools
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from delegate.backend import ALIGNMENT, Blob
from delegate.backend.machine_code import ImageBuilder
from delegate.backend.machine_code.cpu import required_words
from delegate.lowering import Program, Storage
from delegate.sizes import Size, example, greatest, is_open

from ..codegen.vector import STATUS, Address, Argument, Failure, Kernel
from ..kernels.packing import LEAST_BLOB_BYTES, BlobStorage
from ..passes.in_place import in_place_pairs
from ..runtime.executable import ARENA_HOLE, THREAD_HOLE, Executable, Functions, Region, Sizes
from ..target import Target
from .blocks import Block
from .driver import LINE_BYTES, BlockRow, CallRow, Header, JobRow, Patch, write_driver
from .schedule import Job, schedule

_WORD_BYTES = 8
_MORE_THAN_ANY_TEAM = 2**32

# A core prefetches past the end of its scratch memory. Without a gap, it would keep taking lines from the next thread.
_THREAD_GAP_BYTES = 24 << 10


class Place(NamedTuple):
    """A relative address: a region of the loaded executable, and a byte offset into it."""

    region: int
    offset: int

    def moved(self, nbytes: int) -> Place:
        """The place `nbytes` further on."""
        return Place(self.region, self.offset + nbytes)


class Linker:
    """Builds the Executable of one program."""

    def __init__(self, program: Program, blocks: Sequence[Block], target: Target, rounds: int) -> None:
        """The program runs `rounds` times, each on the next part of every input and output."""
        steps = [step for block in blocks for step in block.steps]
        self._blocks, self._steps, self._target, self._rounds = blocks, steps, target, rounds
        self._tensors = {storage: index for index, storage in enumerate((*program.inputs, *program.outputs))}
        self._in_place = in_place_pairs(program)
        self._schedule = schedule(blocks, self._tensors)
        self._data = array.array("q", [0] * (max(Header) + 1))
        self._relocations = array.array("q")
        self._blobs: dict[Blob, int] = {}
        self._packings: dict[str, int] = {}
        self._messages: dict[str, int] = {}
        self._patches: list[Patch] = []
        self._small_constants: dict[bytes, Place] = {}
        self._holes = array.array("q")
        scratch_bytes = functools.reduce(greatest, (step.scratch_bytes for step in steps), 0)
        self._scratch = Storage(_in_lines(scratch_bytes) + LINE_BYTES)
        self._queue_bytes = (sum(len(sharing.jobs) for sharing in self._schedule.sharings) + 2) * LINE_BYTES
        self._places = {storage: Place(Region.MEMORY, at) for storage, at in self._schedule.memory.offsets.items()}
        self._places[self._scratch] = Place(Region.THREAD_BLOCKS, self._queue_bytes)

    def link(self, builder: ImageBuilder) -> list[Blob]:
        """The blob of the Executable, followed by the blobs of the weights that it refers to."""
        target, driver = self._target, write_driver(self._target.architecture)
        sources = [*driver, *(source for step in self._steps for source in step.sources)]
        image, offsets = builder.link(sources)
        self._kernels = {x: Place(Region.CODE, each["kernel"]) for x, each in zip(sources, offsets, strict=True)}
        run, run_steps, worker = map(self._kernels.__getitem__, driver)
        calls = [CallRow(self._kernels[x.kernel], self._add_arguments(x.arguments), 0, x.tasks) for x in self._steps]
        blocks, jobs = self._block_rows(calls, run_steps)
        block_table = self._add_table(blocks)
        header = {
            Header.WORKER: worker,
            Header.RUN_STEPS: run_steps,
            Header.SCRATCH: self.place_of(self._scratch),
            Header.QUEUES: Place(Region.THREAD_BLOCKS, 0),
            Header.ROUNDS: self._rounds,
            Header.PATCHES: self._add_table(self._patches),
            Header.PATCH_COUNT: len(self._patches),
            Header.CALLS: self._add_table(calls),
            Header.JOBS: self._add_table(jobs),
            Header.BLOCKS: block_table,
            Header.BLOCK_COUNT: len(blocks),
        }
        for word, value in header.items():
            self._set(word, value)
        arena_bytes = self._room(ARENA_HOLE, _in_lines(self._schedule.memory.nbytes))
        gap = _THREAD_GAP_BYTES if example(self._scratch.nbytes) > LINE_BYTES else 0
        thread_bytes = self._room(THREAD_HOLE, self._queue_bytes + self._scratch.nbytes + gap)
        least_threads = min((x.least_threads for x in self._schedule.sharings if x.least_threads), default=0)
        executable = Executable(
            str(target),
            target.architecture,
            required_words(target.architecture, target.features),
            image,
            Functions(run.offset, run_steps.offset),
            Sizes(arena_bytes, thread_bytes, least_threads),
            self._data.tobytes(),
            self._relocations.tobytes(),
            tuple(self._messages),
            self._describe_steps(block_table),
            self._packings,
            self._in_place,
            self._holes.tobytes(),
        )
        return [Blob.of(executable.to_bytes()), *self._blobs]

    def place_of(self, storage: Storage) -> Place:
        """Where a storage lies. A constant is added to the executable on first use."""
        if storage not in self._places:
            self._places[storage] = self._add_constant(storage)
        return self._places[storage]

    def _room(self, hole: int, nbytes: int) -> int:
        """The initial size of a memory region. An open size also gets a hole, so that the loader can grow it."""
        if isinstance(nbytes, Size) and is_open(nbytes):
            self._holes.extend((hole, nbytes.keep()))
        return example(nbytes)

    def _add_constant(self, storage: Storage) -> Place:
        assert storage.data is not None
        if isinstance(storage, BlobStorage):
            self._packings[storage.packing] = self._blobs.setdefault(storage.blob, len(self._blobs))
            return self._add_blob(storage.blob)
        if storage.nbytes >= LEAST_BLOB_BYTES:
            return self._add_blob(Blob.of(storage.data))
        content = storage.data.tobytes()
        if content not in self._small_constants:
            alignment = ALIGNMENT if len(content) >= ALIGNMENT // 2 else _WORD_BYTES
            self._data.frombytes(bytes(-len(self._data) * _WORD_BYTES % alignment))
            self._small_constants[content] = Place(Region.DATA, len(self._data) * _WORD_BYTES)
            self._data.frombytes(content + bytes(-len(content) % _WORD_BYTES))
        return self._small_constants[content]

    def _add_blob(self, blob: Blob) -> Place:
        return Place(Region.FIRST_BLOB + self._blobs.setdefault(blob, len(self._blobs)), 0)

    def _add_arguments(self, arguments: Sequence[Argument]) -> Place:
        start = self._add_table([[self._value_of(argument) for argument in arguments]])
        for index, argument in enumerate(arguments):
            if isinstance(argument, Address) and (storage := argument.storage) in self._tensors:
                word = start.moved(index * _WORD_BYTES)
                self._patches.append(Patch(word, self._tensors[storage], argument.nbytes, storage.nbytes))
        return start

    def _value_of(self, argument: Argument) -> int | Place:
        if isinstance(argument, Failure):
            return self._messages.setdefault(argument.message, len(self._messages) + 1)
        if isinstance(argument, Kernel):
            return self._kernels[argument.source]
        if not isinstance(argument, Address):
            return argument
        if argument.storage is STATUS:
            return Place(Region.DATA, Header.STATUS * _WORD_BYTES)
        return 0 if argument.storage in self._tensors else self.place_of(argument.storage).moved(argument.nbytes)

    def _block_rows(self, calls: Sequence[CallRow], run_steps: Place) -> tuple[list[BlockRow], list[JobRow]]:
        rows: list[BlockRow] = []
        jobs: list[JobRow] = []
        for block, sharing in zip(self._blocks, self._schedule.sharings, strict=True):
            first, first_job = rows[-1].end_call if rows else 0, len(jobs)
            jobs += _job_rows(sharing.jobs, first_job, calls, first, run_steps)
            ranges = first, first + len(block.steps), first_job, len(jobs)
            flag = self.place_of(block.flag) if block.flag else 0
            least_threads = sharing.least_threads + sharing.is_too_small * _MORE_THAN_ANY_TEAM
            rows.append(BlockRow(*ranges, least_threads, flag, block.following, block.otherwise))
        return rows, jobs

    def _describe_steps(self, block_table: Place) -> bytes:
        first = block_table.offset // _WORD_BYTES + BlockRow._fields.index("runs")
        rows = [
            (step.label, step.nodes, step.macs, first + index * len(BlockRow._fields))
            for index, block in enumerate(self._blocks)
            for step in block.steps
        ]
        return json.dumps(rows).encode()

    def _add_table(self, rows: Iterable[Sequence[object]]) -> Place:
        values, first = [value for row in rows for value in row], len(self._data)
        self._data.extend([0] * len(values))
        for word, value in enumerate(values, first):
            self._set(word, value)
        return Place(Region.DATA, first * _WORD_BYTES)

    def _set(self, word: int, value: object) -> None:
        if isinstance(value, Place):
            self._relocations.extend((word, value.region))
            value = value.offset
        if isinstance(value, Size) and is_open(value):
            self._holes.extend((word, value.keep()))
            value = 0
        self._data[word] = value  # type: ignore[call-overload]


def _job_rows(
    jobs: Sequence[Job], first_job: int, calls: Sequence[CallRow], first_call: int, run_steps: Place
) -> list[JobRow]:
    rows, since_barrier = [], first_job
    for index, job in enumerate(jobs, first_job):
        start = first_call + job.steps.start
        call = (
            calls[start] if job.most_workers > 1 else CallRow(run_steps, Place(Region.DATA, 0), start, len(job.steps))
        )
        rows.append(JobRow(*call, job.most_workers, job.most_chunks, since_barrier if job.barrier else index + 1))
        since_barrier = index + 1 if job.barrier else since_barrier
    return rows


def _in_lines(nbytes: int) -> int:
    return nbytes + -nbytes % LINE_BYTES
