"""From a graph to an Executable: lower, passes, kernels, link."""

from __future__ import annotations

from collections.abc import Iterator

from delegate.backend import Blob
from delegate.backend.machine_code import ImageBuilder
from delegate.graph import Graph
from delegate.lowering import Attention, BlockwiseMatMul, Compaction, Conv, DepthwiseConv, Primitive, Suppression, lower
from delegate.lowering.optional import CombiningScatter, FirstEquals
from delegate.lowering.regions import Branch, Loop, has_regions, map_blocks

from .link.blocks import blocks_of
from .link.driver import write_driver
from .link.linker import Linker
from .link.step import Step
from .link.steps import steps_of
from .passes.batches import batch_of, split_batch
from .passes.chains import with_chains
from .passes.in_place import carry_in_place, mark_carry_overs
from .passes.operands import prepare
from .passes.spare_rows import with_bounds_as_outputs, without_spare_rows
from .target import Target

OPTIONAL_PRIMITIVES = (
    Attention,
    BlockwiseMatMul,
    CombiningScatter,
    Compaction,
    FirstEquals,
    Suppression,
    Loop,
    Branch,
    Conv,
    DepthwiseConv,
)


def compile_graph(graph: Graph, target: Target, fast_math: bool) -> list[Blob]:
    """The Executable, and then the weights that it refers to."""
    with ImageBuilder(target.machine) as builder:  # LLVM compiles what it is given while we go on
        builder.add(write_driver(target.architecture))

        def write_steps(primitive: Primitive) -> Iterator[Step]:
            for step in steps_of(primitive, target):
                builder.add(step.sources)
                yield step

        widened = with_bounds_as_outputs(graph)
        program = lower(widened, keep=OPTIONAL_PRIMITIVES)
        program, rounds = split_batch(program, 1 if has_regions(program) else batch_of(widened))
        program = without_spare_rows(map_blocks(program, lambda block: prepare(block, target, fast_math)), graph)
        program = mark_carry_overs(carry_in_place(program))
        blocks = blocks_of(with_chains(program, target.strips).primitives, write_steps)
        return Linker(program, blocks, target, rounds).link(builder)
