"""From a graph to an Executable: lower, passes, kernels, link."""

from __future__ import annotations

from delegate.backend import Blob
from delegate.graph import Graph
from delegate.lowering import Attention, BlockwiseMatMul, Compaction, Conv, DepthwiseConv, Suppression, lower
from delegate.lowering.optional import CombiningScatter, FirstEquals
from delegate.lowering.regions import Branch, Loop, has_regions, map_blocks

from .link.blocks import blocks_of
from .link.linker import Linker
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
    widened = with_bounds_as_outputs(graph)
    program = lower(widened, keep=OPTIONAL_PRIMITIVES)
    program, rounds = split_batch(program, 1 if has_regions(program) else batch_of(widened))
    program = without_spare_rows(map_blocks(program, lambda block: prepare(block, target, fast_math)), graph)
    program = mark_carry_overs(carry_in_place(program))
    blocks = blocks_of(with_chains(program).primitives, lambda primitive: steps_of(primitive, target))
    return Linker(program, blocks, target, rounds).link()
