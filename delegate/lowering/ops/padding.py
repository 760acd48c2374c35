"""Padding."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ...graph import Node, ops
from ...sizes import is_open
from ..builder import Builder, constant, lowers
from ..expr import Load


class _Run(NamedTuple):
    """Along one axis, `length` outputs from `position` on copy the inputs from `start` on, `step` apart."""

    position: int
    length: int
    start: int
    step: int


@lowers(ops.Pad)
def pad(builder: Builder, node: Node[ops.Pad]) -> None:
    x, *value = map(builder.view, node.inputs)
    op, output = node.op, node.output
    if op.mode == "constant":
        filler = Load(builder.reshape(value[0], ())) if value else constant(output.zero_point, x.dtype)
        builder.bind(output, builder.pad(x, op.paddings, filler))
        return
    axes = (_runs(op.mode, extent, *pair) for extent, pair in zip(x.shape, op.paddings, strict=True))
    for block in itertools.product(*axes):
        source, destination = x, builder.view(output)
        for axis, run in enumerate(block):
            source = source.slice(axis, run.start, run.length, run.step)
            destination = destination.slice(axis, run.position, run.length)
        builder.store(destination, Load(source))


@lowers(ops.Dilate)
def dilate(builder: Builder, node: Node[ops.Dilate]) -> None:
    x, value = map(builder.view, node.inputs)
    inside, filler = builder.view(node.output), Load(builder.reshape(value, ()))
    for axis, (extent, step) in enumerate(zip(x.shape, node.op.steps, strict=True)):
        gaps = inside.slice(axis, 1, extent - 1, step).insert_axis(axis + 1, step - 1, inside.strides[axis])
        builder.store(gaps, filler)
        inside = inside.slice(axis, 0, extent, step)
    builder.store(inside, Load(x))


def _runs(mode: str, extent: int, before: int, after: int) -> list[_Run]:
    first_before, first_after, step = {
        "reflect": (before, extent - 2, -1),
        "symmetric": (before - 1, extent - 1, -1),
        "edge": (0, extent - 1, 0),
        "wrap": (extent - before, 0, 1),
    }[mode]
    runs = (
        _Run(0, before, first_before, step),
        _Run(before, extent, 0, 1),
        _Run(before + extent, after, first_after, step),
    )
    return [run for run in runs if is_open(run.length) or run.length]
