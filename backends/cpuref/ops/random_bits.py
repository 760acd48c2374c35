"""Random number generators whose state is an input."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops
from delegate.graph.ops.random_bits import PHILOX_FACTORS, PHILOX_KEY_STEPS, THREEFRY_PARITY, THREEFRY_ROTATIONS

from ..table import reference


@reference(ops.RandomBits)
def random_bits(node: Node[ops.RandomBits], state: Array) -> tuple[Array, Array]:
    counters = state[1:2] + np.arange(node.op.blocks + 1, dtype=np.uint64)
    key, lower = _halves(state[:1]), _halves(counters[:-1])
    if node.op.algorithm == "threefry":
        words = _threefry(key, *lower)
    else:
        words = _philox(key, *lower, *(_halves(state[2:]) if len(state) == 3 else key))
    return np.concatenate([state[:1], counters[-1:], state[2:]]), np.stack(words, axis=1).ravel()[: node.op.count]


def _halves(x: Array) -> list[Array]:
    return [x.astype(np.uint32), (x >> np.uint64(32)).astype(np.uint32)]


def _threefry(key: list[Array], a: Array, b: Array) -> list[Array]:
    keys = [*key, key[0] ^ key[1] ^ np.uint32(THREEFRY_PARITY)]
    a, b = a + keys[0], b + keys[1]
    for group in range(5):
        for bits in THREEFRY_ROTATIONS[group % 2]:
            a = a + b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        a, b = a + keys[(group + 1) % 3], b + keys[(group + 2) % 3] + (group + 1)
    return [a, b]


def _philox(key: list[Array], a: Array, b: Array, c: Array, d: Array) -> list[Array]:
    for _ in range(10):
        low_a, high_a = _halves(a.astype(np.uint64) * np.uint64(PHILOX_FACTORS[0]))
        low_c, high_c = _halves(c.astype(np.uint64) * np.uint64(PHILOX_FACTORS[1]))
        a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        key = [half + np.uint32(step) for half, step in zip(key, PHILOX_KEY_STEPS, strict=True)]
    return [a, b, c, d]
