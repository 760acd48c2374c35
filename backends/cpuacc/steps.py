"""From primitives to the kernels that compute them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from delegate.lowering import Map, Primitive, Reduce, Scan, Scatter, TopK

from .codegen.target import Target
from .codegen.vector import Address, Argument, Code
from .kernels.depthwise import Depthwise, DepthwiseWriter
from .kernels.elementwise import write_map
from .kernels.product import Product, ProductWriter
from .kernels.reduce import write_reduce
from .kernels.scan import write_scan
from .kernels.winograd import Transform, write_transform
from .products import Redo


@dataclass(frozen=True)
class Step:
    kernel: str | int
    """LLVM text, or the address of a function that is compiled already."""
    arguments: list[Argument]
    tasks: int
    cycles: float
    scratch_bytes: int
    label: str
    nodes: tuple[str, ...]
    macs: int


def steps_of(primitive: Primitive, target: Target, any_extent: bool = False) -> Iterator[Step]:
    code = Code(target)
    match primitive:
        case Map() | Scatter():
            kernel = write_map(code, primitive)
        case Redo():
            with code.when(code.address(primitive.trouble).load() > 0):
                kernel = write_reduce(code, primitive)._replace(cycles=0)
        case Transform():
            kernel = write_transform(code, primitive)
        case Reduce():
            kernel = write_reduce(code, primitive)
        case Scan():
            kernel = write_scan(code, primitive)
        case Depthwise():
            kernel = DepthwiseWriter(code, primitive).write()
        case Product():
            writer = ProductWriter(code, primitive, any_extent)
            for packing in writer.preparation:
                yield from steps_of(packing, target)
            kernel = writer.write()
        case _:
            assert isinstance(primitive, TopK)
            yield _top_k(primitive)
            return
    yield Step(code.source(), code.arguments, kernel.tasks, kernel.cycles, code.scratch_bytes, *_description(primitive))


def _top_k(primitive: TopK) -> Step:
    from .kernels.top_k import top_k_function

    keys, indices = primitive.input, primitive.output
    addresses = [Address(view.storage, view.offset * view.dtype.itemsize) for view in (keys, indices)]
    arguments: list[Argument] = [*addresses, keys.shape[-1], indices.shape[-1]]
    return Step(
        top_k_function().address, arguments, keys.size // keys.shape[-1], 4 * keys.size, 0, *_description(primitive)
    )


def _description(primitive: Primitive) -> tuple[str, tuple[str, ...], int]:
    label = f"{type(primitive).__name__} {primitive.output.dtype}{list(primitive.output.shape)}"
    return label, primitive.nodes, primitive.macs
