"""Runs a large batch a few items at a time, so that its intermediate results stay in the cache."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from delegate.backend import plan_memory
from delegate.graph import Graph
from delegate.lowering import Compaction, MatMul, Primitive, Program, Scan, Scatter, Storage, TopK, View, loads
from delegate.lowering.optional import FirstEquals
from delegate.lowering.primitives import Contraction
from delegate.sizes import example, is_open, limits

_CACHE_BYTES = 768 << 10  # about a core's second cache


class _InseparableError(Exception):
    pass


def constant_bytes(program: Program) -> int:
    constants = {view.storage for primitive in program.primitives for view in primitive.reads if view.is_constant}
    return sum(storage.nbytes for storage in constants)


def batch_of(graph: Graph) -> int:
    """What the first extent of every input and output is a multiple of."""
    extents = [x.shape[0] if x.shape else 1 for x in (*graph.inputs.values(), *graph.outputs.values())]
    if not is_open(*extents):
        return math.gcd(*extents)
    batch = min(extents, key=example)
    if not is_open(batch) or example(batch) < 2:
        return 1
    is_shared = all(limits(n - example(n) // example(batch) * batch) == (0, 0) for n in extents)
    return batch if is_shared else 1


def split_batch(program: Program, batch: int) -> tuple[Program, int]:
    """A program for an equal part of the first axis of every input and output, and how many such parts there are."""
    if example(batch) < 2:
        return program, 1
    lifetimes = {key: replace(life, nbytes=example(life.nbytes)) for key, life in program.temporaries().items()}
    nbytes = plan_memory(lifetimes).nbytes
    # Each round reads all the weights again, which must not outweigh what it saves.
    budget = max(_CACHE_BYTES, constant_bytes(program) // 4)
    # An open batch has no divisor but itself.
    divisors = [] if is_open(batch) else (count for count in range(1, batch + 1) if batch % count == 0)
    rounds = next((count for count in divisors if nbytes <= count * budget), batch)
    if example(rounds) == 1 or nbytes < example(rounds) * budget // 8:
        return program, 1
    try:
        return _first_part(program, rounds), rounds
    except _InseparableError:
        return program, 1


def _first_part(program: Program, rounds: int) -> Program:
    @functools.cache
    def part_of(storage: Storage) -> Storage:
        if storage.nbytes % rounds:
            raise _InseparableError
        return Storage(storage.nbytes // rounds)

    def first_part(view: View) -> View:
        if not view.shape or view.shape[0] % rounds:
            raise _InseparableError
        part = view.slice(0, 0, view.shape[0] // rounds)
        if view.is_constant:
            if view.strides[0]:
                raise _InseparableError
            return part
        storage, width = part_of(view.storage), view.dtype.itemsize
        reaches = [(extent - 1) * stride for extent, stride in zip(part.shape, part.strides, strict=True)]
        lowest, highest = (part.offset + sum(side(reach, 0) for reach in reaches) for side in (min, max))
        if part.shape[0] * part.strides[0] * width != storage.nbytes or lowest < 0 or highest * width >= storage.nbytes:
            raise _InseparableError
        return part._replace(storage=storage)

    def on_first_part(primitive: Primitive) -> Primitive:
        # Filters have no axis for the batch, nor has the second operand of a single matrix product.
        shares = isinstance(primitive, Contraction) and (
            not isinstance(primitive, MatMul) or primitive.output.rank == 2
        )
        shared = primitive.operands[1:] if shares else []
        along_batch = isinstance(primitive, Scan | TopK | Compaction | FirstEquals) and primitive.output.rank == 1
        if (
            isinstance(primitive, Scatter)
            or along_batch
            or _wanders(primitive)
            or not all(view.is_constant for view in shared)
        ):
            raise _InseparableError
        return primitive.map_views(lambda view: view if any(view is own for own in shared) else first_part(view))

    inputs, outputs = tuple(map(part_of, program.inputs)), tuple(map(part_of, program.outputs))
    return Program(inputs, outputs, tuple(map(on_first_part, program.primitives)))


def _wanders(primitive: Primitive) -> bool:
    """Whether the data decides where it reads, which might then be in another item."""
    gathers = (load for load in loads(*primitive.expressions) if load.args and not load.view.is_constant)
    return any(not index.view.is_constant for load in gathers for index in loads(*load.args))
