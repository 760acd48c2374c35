"""Ops that put the same elements in another order, and join tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ...graph import Node, Tensor, ops
from ..builder import Builder, constant, lowers, position, tabulated
from ..expr import Constant, Expr, Load, call, clamp, select
from ..view import View


@lowers(ops.Transpose)
def transpose(builder: Builder, node: Node[ops.Transpose]) -> None:
    builder.bind(node.output, builder.view(node.inputs[0]).transpose(node.op.order))


@lowers(ops.Concatenate)
def concatenate(builder: Builder, node: Node[ops.Concatenate]) -> None:
    output, axis, start = node.output, node.op.axis, 0
    for x in node.inputs:
        value = builder.load(x)
        if node.op.rescales(x, output):
            value = tabulated(value, functools.partial(_rescaled, x=x, output=output))
        builder.store(builder.view(output).slice(axis, start, x.shape[axis]), value)
        start += x.shape[axis]


def _rescaled(value: Expr, x: Tensor, output: Tensor) -> Expr:
    scale = np.float32(x.scale) * (np.float32(1) / np.float32(output.scale))
    steps = call("round_away", value.cast(np.float32) * scale + np.float32(-x.zero_point) * scale)
    return clamp(steps + output.zero_point, 0, 255).cast(np.uint8)


@lowers(ops.MatrixDiag)
def matrix_diag(builder: Builder, node: Node[ops.MatrixDiag]) -> None:
    rows, shape = builder.view(node.inputs[0]).insert_axis(-2), node.output.shape
    on_diagonal = call("equal", position(shape, -2), position(shape, -1))
    builder.define(node.output, select(on_diagonal, Load(rows), Constant(0, rows.dtype)))


@lowers(ops.SpaceToBatch)
def space_to_batch(builder: Builder, node: Node[ops.SpaceToBatch]) -> None:
    x, op = builder.view(node.inputs[0]), node.op
    paddings = [(0, 0), *op.paddings, *[(0, 0)] * (x.rank - 1 - len(op.block))]
    padded = builder.pad(x, paddings, constant(node.output.zero_point, x.dtype))
    builder.bind(node.output, _by_phase(padded, op.block))


@lowers(ops.BatchToSpace)
def batch_to_space(builder: Builder, node: Node[ops.BatchToSpace]) -> None:
    x, op, shape = builder.view(node.inputs[0]), node.op, node.output.shape
    extents = [extent * size for extent, size in zip(x.shape[1:], op.block, strict=False)]
    whole = View.empty((shape[0], *extents, *shape[1 + len(extents) :]), x.dtype)
    builder.store(_by_phase(whole, op.block), Load(x.split_axis(0, *op.block, shape[0])))
    for axis, (before, _) in enumerate(op.crops, 1):
        whole = whole.slice(axis, before, shape[axis])
    builder.bind(node.output, whole)


def _by_phase(view: View, block: Sequence[int]) -> View:
    """[batch, height, width, ...] as [block height, block width, batch, rows of blocks, columns of blocks, ...]."""
    for done, size in enumerate(block):
        axis = 2 * done + 1
        view = view.split_axis(axis, view.shape[axis] // size, size).move_axis(axis + 1, done)
    return view
