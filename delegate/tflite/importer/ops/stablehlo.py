"""What the translations of the STABLEHLO ops share."""

from collections.abc import Sequence

from ....errors import UnsupportedError
from ....graph import Tensor, ops
from ....graph.op import require
from ...host.op_codes import op_name
from ..source import Source


def listed(numbers: Sequence[int], count: int) -> tuple[int, ...]:
    """The first `count` numbers of a fixed-size array in an op's options."""
    require(0 <= count <= len(numbers), f"the options have room for {len(numbers)} axes, not {count}")
    return tuple(numbers[:count])


def stored(node: Source, x: Tensor) -> Tensor:
    """`x` without its quantisation. The STABLEHLO ops compute on the stored integers, whatever their scale."""
    return node.step(ops.Cast(x.dtype), x) if x.quantization else x


def as_declared(node: Source, result: Tensor) -> Sequence[Tensor]:
    """The result in the element type of the first input, with the quantisation that the model gives the output."""
    dtype = node.input(0).dtype
    is_ready = result.dtype == dtype and not node.output_type().quantization
    return [result] if is_ready else node.apply(ops.Cast(dtype), result)


def body_op(node: Source, number: int) -> str:
    """The name of the only op in the subgraph by which the node combines two elements, or "" if it has none."""
    codes = node.scope.subgraph.short_body(number)
    if codes is None:
        raise UnsupportedError(f"its body, subgraph {number}, must exist and have at most one node")
    return op_name(codes[0]) if codes else ""


def rows_of_indices(node: Source, indices: Tensor, axis: int, length: int) -> Tensor:
    """Transpose the indices so that their vectors, which lie along `axis`, lie along the last axis."""
    require(indices.dtype in ("int32", "int64"), "the indices must be int32 or int64")
    require(0 <= axis <= indices.rank, f"the indices have no axis {axis}")
    if axis == indices.rank:  # each index is a vector by itself
        indices = node.step(ops.Reshape((*indices.shape, 1)), indices)
    require(indices.shape[axis] == length, f"each vector of indices must have {length} elements")
    order = (*range(axis), *range(axis + 1, indices.rank), axis)
    return node.step(ops.Transpose(order), stored(node, indices))


def other_axes(axes: Sequence[int], rank: int, rising: bool = True) -> list[int]:
    """Check `axes`, and return the remaining axes of a tensor of this rank."""
    is_valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(is_valid, f"{list(axes)} must be distinct axes of a tensor of rank {rank}")
    require(not rising or list(axes) == sorted(axes), f"the axes {list(axes)} must be in rising order")
    return [axis for axis in range(rank) if axis not in axes]
