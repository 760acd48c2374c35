"""Follows a tensor's axes through reshapes and transpositions, which merge, split and reorder them.

An axis of 6 heads starts as one `Factor`. A reshape to 2 groups of 3 splits that factor, and the split applies to every
other tensor that has the axis. Any arrangement of the elements is then just an order of the factors.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...graph import Shape, Tensor, ops
from ...graph.rewriting import NewNodes, need
from ...sizes import example


class Factor:
    """An axis, or a part of one. Once it is split, its parts stand for it wherever it is listed."""

    def __init__(self, extent: int) -> None:
        self.extent = extent
        self.parts: tuple[Factor, ...] = ()


def leaves(factors: Iterable[Factor]) -> list[Factor]:
    """The factors split into their finest parts, without those of extent 1."""
    return [leaf for x in factors for leaf in (leaves(x.parts) if x.parts else [x] * (x.extent != 1))]


def by_axis(factors: Iterable[Factor], shape: Shape) -> list[list[Factor]]:
    """The factors that make up each axis of a shape. Those that straddle two axes are split."""
    rest, axes = leaves(factors)[::-1], []
    for extent in shape:
        axes.append(own := list[Factor]())
        while extent != 1:
            factor = rest.pop()
            if example(factor.extent) > example(extent):
                need(factor.extent % extent == 0)
                factor.parts = Factor(extent), Factor(factor.extent // extent)
                rest += factor.parts[::-1]
            else:
                need(extent % factor.extent == 0)
                own.append(factor)
                extent //= factor.extent
    return axes


def joined(axes: Iterable[Sequence[Factor]]) -> list[Factor]:
    """The finest factors of all these axes, in order."""
    return leaves(factor for axis in axes for factor in axis)


class Factored(NamedTuple):
    """A tensor, whatever its shape, with the factors that its elements count through in row-major order."""

    tensor: Tensor
    factors: Sequence[Factor]

    @classmethod
    def broadcasting(cls, tensor: Tensor, axes: Sequence[Sequence[Factor]]) -> Factored:
        """The factors of a tensor that broadcasts to a shape with these axes."""
        pairs = zip(tensor.shape, axes[len(axes) - tensor.rank :], strict=True)
        return cls(tensor, joined(axis for extent, axis in pairs if extent != 1))

    @property
    def axes(self) -> list[list[Factor]]:
        """The factors of each of the tensor's axes."""
        return by_axis(self.factors, self.tensor.shape)


def arrange(nodes: NewNodes, source: Factored, axes: Sequence[Sequence[Factor]], filled: int = 0) -> Tensor:
    """Rearrange the source to these axes. A missing one gets extent 1, or is broadcast if among the last `filled`."""
    own, wanted = leaves(source.factors), [leaves(axis) for axis in axes]
    for position, axis in enumerate(wanted[: len(wanted) - filled]):
        wanted[position] = axis if any(factor in own for factor in axis) else []
    order = joined(wanted)
    x = source.tensor
    if (moved := [own.index(factor) for factor in order if factor in own]) != sorted(moved):
        x = nodes.apply(ops.Transpose(tuple(moved)), nodes.reshape(x, [factor.extent for factor in own]))
    if len(own) < len(order):
        x = nodes.reshape(x, [factor.extent if factor in own else 1 for factor in order])
        x = nodes.apply(ops.BroadcastTo(tuple(factor.extent for factor in order)), x)
    return nodes.reshape(x, [math.prod(factor.extent for factor in axis) for axis in wanted])
