"""Ops on weights with a scale for each block, against the same weights written out."""

import numpy as np
import pytest

import delegate
from delegate import ops
from delegate.bit_packing import pack, unpack

RNG = np.random.default_rng(0)


def weights(graph, bits, units, block, blocks):
    """The two constants, and the real values."""
    values = RNG.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (units, blocks * block))
    values[0] = -(2 ** (bits - 1))
    scales = RNG.uniform(-1, 1, (units, blocks)).astype(np.float16)
    return graph.constant(pack(values, bits)), graph.constant(scales), values * scales.repeat(block, 1).astype(float)


def test_the_first_value_lies_in_the_lowest_bits():
    assert pack(np.array([1, -2, -1]), 4).tolist() == [0xE1, 0x0F]
    assert unpack(np.array([0b10_11_00_01], np.uint8), 2).tolist() == [1, 0, -1, -2]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("rows", "units", "block", "blocks"),
    [(1, 1, 4, 1), (1, 200, 32, 18), (2, 37, 12, 5), (5, 64, 16, 3), (33, 70, 128, 2), (17, 9, 256, 3)],
)
def test_fully_connected(backend, bits, rows, units, block, blocks):
    """These rows quantise without loss, and the first holds the greatest sums that there can be."""
    x = RNG.integers(-55, 201, (rows, block * blocks)).astype(np.float32)
    x[0] = 200
    x[:, :2] = -55, 200
    x *= 2.0 ** RNG.integers(-3, 4, (rows, 1))
    graph, bias = delegate.Graph(), RNG.standard_normal(units).astype(np.float32)
    packed, scales, real = weights(graph, bits, units, block, blocks)
    operands = graph.input("x", x.shape, "float32"), packed, scales, graph.constant(bias)
    graph.output("y", graph.apply(ops.BlockwiseFullyConnected(bits), *operands))
    result = delegate.load(graph, backends=[backend]).run({"x": x})["y"]
    assert (abs(result - (x @ real.T + bias)) <= 1e-6 * (abs(x) @ abs(real).T + abs(bias))).all()


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_embedding_lookup(backend, bits):
    graph, indices = delegate.Graph(), np.array([[3, 0, 3], [10, 7, 1]], np.int32)
    packed, scales, real = weights(graph, bits, 11, 16, 3)
    lookup = ops.BlockwiseEmbeddingLookup(bits)
    graph.output("y", graph.apply(lookup, packed, scales, graph.input("i", indices.shape, "int32")))
    network = delegate.load(graph, backends=[backend])
    np.testing.assert_array_equal(network.run({"i": indices})["y"], real[indices])
    with pytest.raises(delegate.ExecutionError, match="out of range"):
        network.run({"i": indices + 1})
