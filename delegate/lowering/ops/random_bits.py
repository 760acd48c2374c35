"""Random number generators whose state is an input. Each block of words is computed independently."""

from __future__ import annotations

import numpy as np

from ...graph import Node, ops
from ...graph.ops.random_bits import PHILOX_FACTORS, PHILOX_KEY_STEPS, THREEFRY_PARITY, THREEFRY_ROTATIONS
from ..builder import Builder, constant, lowers, position
from ..expr import Expr, Load
from ..view import View

Pair = tuple[Expr, Expr]


@lowers(ops.RandomBits)
def random_bits(builder: Builder, node: Node[ops.RandomBits]) -> None:
    state, blocks = builder.view(node.inputs[0]), node.op.blocks
    builder.define(
        node.output, Load(state) + constant(np.arange(state.size) == 1, np.uint64) * constant(blocks, np.uint64)
    )
    key, upper = (_halves(Load(state.take(0, index))) for index in (0, 2 % state.size))
    lower = _halves(Load(state.take(0, 1)) + position((blocks,), 0).cast(np.uint64))
    pairs = [_threefry(key, *lower)] if node.op.algorithm == "threefry" else _philox(key, *lower, *upper)
    words = View.empty((blocks, len(pairs)), np.uint64)
    for index, (low, high) in enumerate(pairs):
        builder.store(words.take(1, index), low.cast(np.uint64) | (high.cast(np.uint64) << 32))
    builder.bind(
        node.outputs[1], builder.reshape(words.reinterpret(np.uint32), (2 * words.size,)).slice(0, 0, node.op.count)
    )


def _halves(x: Expr) -> Pair:
    return x.cast(np.uint32), (x >> 32).cast(np.uint32)


def _threefry(key: Pair, a: Expr, b: Expr) -> Pair:
    keys = (*key, key[0] ^ key[1] ^ THREEFRY_PARITY)
    a, b = a + keys[0], b + keys[1]
    for group in range(1, 6):
        for bits in THREEFRY_ROTATIONS[(group - 1) % 2]:
            a += b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a, b


def _philox(key: Pair, a: Expr, b: Expr, c: Expr, d: Expr) -> list[Pair]:
    for round_number in range(10):
        first, second = (half + round_number * step % 2**32 for half, step in zip(key, PHILOX_KEY_STEPS, strict=True))
        low_a, high_a = _halves(a.cast(np.uint64) * PHILOX_FACTORS[0])
        low_c, high_c = _halves(c.cast(np.uint64) * PHILOX_FACTORS[1])
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    return [(a, b), (c, d)]
