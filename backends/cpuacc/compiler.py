"""From a graph to an Executable: lower, passes, kernels, link."""

from __future__ import annotations

import math

from delegate.backend import Blob
from delegate.graph import Graph
from delegate.lowering import Attention, BlockwiseMatMul, Compaction, Suppression, lower
from delegate.lowering.optional import CombiningScatter, FirstEquals

from .link.linker import Linker
from .link.steps import steps_of
from .passes.batches import split_batch
from .passes.in_place import mark_carry_overs
from .passes.operands import prepare
from .target import Target

OPTIONAL_PRIMITIVES = (Attention, BlockwiseMatMul, CombiningScatter, Compaction, FirstEquals, Suppression)


def compile_graph(graph: Graph, target: Target, fast_math: bool) -> list[Blob]:
    """The Executable, and then the weights that it refers to."""
    batch = math.gcd(*(x.shape[0] if x.shape else 1 for x in (*graph.inputs.values(), *graph.outputs.values())))
    program, rounds = split_batch(lower(graph, keep=OPTIONAL_PRIMITIVES), batch)
    program = mark_carry_overs(prepare(program, target, fast_math))
    steps = [step for primitive in program.primitives for step in steps_of(primitive, target, graph.varying)]
    return Linker(program, steps, target, rounds).link()
