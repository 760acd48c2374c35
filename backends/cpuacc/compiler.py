"""From a graph to an Executable: lower, passes, kernels, link."""

from __future__ import annotations

from collections.abc import Iterator

from delegate.backend import Blob
from delegate.backend.machine_code import ImageBuilder
from delegate.graph import Graph
from delegate.lowering import Primitive, Program, lower
from delegate.lowering.regions import has_regions
from delegate.sizes import for_the_general_case

from .kernels.table import PRIMITIVES
from .link.blocks import Step, blocks_of
from .link.linker import Linker
from .link.steps import steps_of
from .passes.batches import batch_of, split_batch
from .passes.chains import with_chains
from .passes.float16 import in_float16, layer_names
from .passes.in_place import carry_in_place, mark_carry_overs
from .passes.operands import prepare_operands
from .passes.planes import with_planes
from .passes.row_groups import with_row_groups
from .passes.spare_rows import with_bounds_as_outputs, without_spare_rows
from .passes.zeros import skip_zeros
from .target import Target

OPTIONAL_PRIMITIVES = tuple(kind for kind, facts in PRIMITIVES.items() if facts.is_optional)


def compile_graph(graph: Graph, target: Target, fast_math: bool, float16: bool = False) -> list[Blob]:
    """The Executable, and then the weights that it refers to."""
    with ImageBuilder(target.machine) as builder:  # LLVM compiles in the background while we write more kernels
        widened = with_bounds_as_outputs(graph)
        program = lower(with_planes(widened, target), keep=OPTIONAL_PRIMITIVES)
        program, rounds = _for_kernels(program, graph, batch_of(widened), target, fast_math, float16)
        return _linked(program, rounds, target, builder)


@for_the_general_case
def _linked(program: Program, rounds: int, target: Target, builder: ImageBuilder) -> list[Blob]:
    def write_steps(primitive: Primitive) -> Iterator[Step]:
        for step in steps_of(primitive, target):
            builder.add(step.sources)
            yield step

    return Linker(program, blocks_of(program.primitives, write_steps), target, rounds).link(builder)


@for_the_general_case
def _for_kernels(
    program: Program, graph: Graph, batch: int, target: Target, fast_math: bool, float16: bool
) -> tuple[Program, int]:
    """The program after all passes, and how many times it runs, each time on the next part of the batch."""
    program, rounds = split_batch(program, 1 if has_regions(program) else batch)
    if float16:
        program = in_float16(program, target, layer_names(graph))
    program = prepare_operands(program, target, fast_math)
    program = skip_zeros(program, target)
    program = without_spare_rows(program, graph)
    program = carry_in_place(program)
    program = mark_carry_overs(program)
    program = with_chains(program, target.strips)
    program = with_row_groups(program, target.strips)
    return program, rounds
