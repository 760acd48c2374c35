"""From primitives to the kernels that compute them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from delegate.lowering import Attention, Compaction, Map, Primitive, Reduce, Scan, Scatter, Storage, Suppression, TopK
from delegate.lowering.optional import FirstEquals
from delegate.sizes import example

from ..codegen.vector import Address, Argument, Code
from ..kernels.attention import AttentionInParts, FewRows, ManyRows
from ..kernels.compaction import write_compaction
from ..kernels.depthwise import Depthwise, DepthwiseWriter
from ..kernels.elementwise import write_map
from ..kernels.first_equals import write_first_equals
from ..kernels.loop_nest import Work
from ..kernels.product import Layout, Product, write_product
from ..kernels.reduce import write_reduce
from ..kernels.scan import write_scan
from ..kernels.sort import Sort, write_sort
from ..kernels.suppression import write_suppression
from ..kernels.top_k import write_top_k
from ..kernels.winograd import Transform, write_transform
from ..passes.blockwise import PackedProduct
from ..passes.contractions import Redo
from ..passes.in_place import CarryOver
from ..target import Target


@dataclass(frozen=True)
class Step:
    kernel: str
    """LLVM text."""
    arguments: list[Argument]
    tasks: int
    cycles: float
    scratch_bytes: int
    needs: frozenset[Storage]
    """What earlier steps must have finished writing."""
    output: Storage
    label: str
    nodes: tuple[str, ...]
    macs: int


def steps_of(primitive: Primitive, target: Target) -> Iterator[Step]:
    code = Code(target)
    match primitive:
        case CarryOver():
            source, output = (code.address(view).address() for view in (primitive.source, primitive.output))
            with code.when(source.apply("not_equal", output)):
                work = write_map(code, primitive)
        case Map() | Scatter():
            work = write_map(code, primitive)
        case Redo():
            with code.when(code.address(primitive.trouble).load() > 0):
                work = write_reduce(code, primitive)._replace(cycles=0)
        case Transform():
            work = write_transform(code, primitive)
        case Reduce():
            work = write_reduce(code, primitive)
        case Scan():
            work = write_scan(code, primitive)
        case Compaction():
            work = write_compaction(code, primitive)
        case Sort():
            work = write_sort(code, primitive)
        case Suppression():
            work = write_suppression(code, primitive)
        case FirstEquals():
            work = write_first_equals(code, primitive)
        case AttentionInParts():
            work = FewRows(code, primitive).write()
        case Attention():
            work = ManyRows(code, primitive).write()
        case Depthwise():
            work = DepthwiseWriter(code, primitive).write()
        case PackedProduct():
            yield from steps_of(primitive.unpacked(), target)
            return
        case Product():
            layout = Layout(primitive, target)
            for packing in layout.constants.preparation:
                yield from steps_of(packing, target)
            work = write_product(code, layout)
        case _:
            assert isinstance(primitive, TopK)
            work = write_top_k(code, primitive)
    yield _step(primitive, code, work)


def _step(primitive: Primitive, code: Code, work: Work) -> Step:
    output = primitive.output
    touched = frozenset(argument.storage for argument in code.arguments if isinstance(argument, Address))
    in_place = isinstance(primitive, Scatter | Redo) or any(view.storage is output.storage for view in primitive.reads)
    needs = touched if in_place else touched - {output.storage}
    label = f"{type(primitive).__name__} {output.dtype}{list(output.shape)}"
    return Step(
        code.source(),
        code.arguments,
        work.tasks,
        work.cycles,
        code.scratch_bytes,
        needs,
        output.storage,
        label,
        primitive.nodes,
        example(primitive.macs),
    )
