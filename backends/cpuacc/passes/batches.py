"""Runs a large batch a few items at a time, so that its intermediate results stay in the cache."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from delegate.backend import plan_memory
from delegate.graph import Graph
from delegate.graph.rewriting import MismatchError, need
from delegate.lowering import MatMul, Primitive, Program, Storage, View, loads
from delegate.lowering.passes import program_pass
from delegate.lowering.primitives import Contraction
from delegate.sizes import example, is_open, limits

from ..kernels.table import PRIMITIVES

_CACHE_BYTES = 768 << 10  # about the size of a core's L2 cache


def constant_bytes(program: Program) -> int:
    """The total size of the constants that the program reads."""
    constants = {view.storage for primitive in program.primitives for view in primitive.reads if view.is_constant}
    return sum(storage.nbytes for storage in constants)


def batch_of(graph: Graph) -> int:
    """The batch size: a common divisor of the first extent of every input and output."""
    extents = [x.shape[0] if x.shape else 1 for x in (*graph.inputs.values(), *graph.outputs.values())]
    if not is_open(*extents):
        return math.gcd(*extents)
    batch = min(extents, key=example)
    if not is_open(batch) or example(batch) < 2:
        return 1
    is_shared = all(limits(n - example(n) // example(batch) * batch) == (0, 0) for n in extents)
    return batch if is_shared else 1


def split_batch(program: Program, batch: int) -> tuple[Program, int]:
    """A program for one equal part of the batch, and the number of such parts."""
    if example(batch) < 2:
        return program, 1
    lifetimes = {key: replace(life, nbytes=example(life.nbytes)) for key, life in program.temporaries().items()}
    nbytes = plan_memory(lifetimes).nbytes
    # Each round reads all the weights again, which must not outweigh what it saves.
    budget = max(_CACHE_BYTES, constant_bytes(program) // 4)
    # The only known divisor of an open batch size is the size itself.
    divisors = [] if is_open(batch) else (count for count in range(1, batch + 1) if batch % count == 0)
    rounds = next((count for count in divisors if nbytes <= count * budget), batch)
    if example(rounds) == 1 or nbytes < example(rounds) * budget // 8:
        return program, 1
    try:
        return _first_part(program, rounds), rounds
    except MismatchError:
        return program, 1


@program_pass
def _first_part(program: Program, rounds: int) -> Program:
    @functools.cache
    def part_of(storage: Storage) -> Storage:
        need(not storage.nbytes % rounds)
        return Storage(storage.nbytes // rounds)

    def first_part(view: View) -> View:
        need(view.shape and not view.shape[0] % rounds)
        part = view.slice(0, 0, view.shape[0] // rounds)
        if view.is_constant:
            need(not view.strides[0])
            return part
        storage, width = part_of(view.storage), view.dtype.itemsize
        reaches = [(extent - 1) * stride for extent, stride in zip(part.shape, part.strides, strict=True)]
        lowest, highest = (part.offset + sum(side(reach, 0) for reach in reaches) for side in (min, max))
        need(part.shape[0] * part.strides[0] * width == storage.nbytes)
        need(lowest >= 0 and highest * width < storage.nbytes)
        return part._replace(storage=storage)

    def on_first_part(primitive: Primitive) -> Primitive:
        rank = PRIMITIVES[type(primitive)].batch_rank
        need(rank is not None and primitive.output.rank >= rank and not _gathers_by_data(primitive))
        # Filters have no axis for the batch, nor has the second operand of a single matrix product.
        shares = isinstance(primitive, Contraction) and (
            not isinstance(primitive, MatMul) or primitive.output.rank == 2
        )
        shared = primitive.operands[1:] if shares else []
        need(all(view.is_constant for view in shared))
        return primitive.map_views(lambda view: view if any(view is own for own in shared) else first_part(view))

    inputs, outputs = tuple(map(part_of, program.inputs)), tuple(map(part_of, program.outputs))
    return Program(inputs, outputs, tuple(map(on_first_part, program.primitives)))


def _gathers_by_data(primitive: Primitive) -> bool:
    """Whether it reads at data-dependent indices, which might point into another batch item."""
    gathers = (load for load in loads(*primitive.expressions) if load.args and not load.view.is_constant)
    return any(not index.view.is_constant for load in gathers for index in loads(*load.args))
