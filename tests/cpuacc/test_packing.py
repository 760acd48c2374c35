"""Which kernels and weights a graph gets when it comes again, with other extents or for another target."""

import itertools

import numpy as np
import pytest
from cpuacc.layers import Layers

from delegate import Graph, Quantization, load, ops
from delegate_backends.cpuacc.compiler import compile_graph
from delegate_backends.cpuacc.target import named_target

pytestmark = pytest.mark.only_on("CpuAcc")

ROWS = 1, 2, 3, 5, 8, 13, 64, 100
WEIGHTS = np.random.default_rng(0).normal(size=(768, 1024)).astype(np.float32)


def dense(rows):
    graph = Graph()
    x = graph.input("x", (rows, 1024), "float32")
    graph.output("y", graph.apply(ops.FullyConnected(), x, graph.constant(WEIGHTS)))
    return graph


def compiled(graph, target):
    return compile_graph(graph, named_target(target), fast_math=False)


def names(blobs):
    return [blob.name for blob in blobs]


def test_each_shape_reads_the_weights_that_another_packed():
    networks = {rows: load(dense(rows), "CpuAcc") for rows in ROWS}
    for rows, network in networks.items():
        result = network.run({"x": np.eye(rows, 1024, dtype=np.float32)})["y"]
        np.testing.assert_array_equal(result, WEIGHTS.T[:rows])


@pytest.mark.parametrize("target", ["sse2", "avx2", "avx512", "neon"])
def test_large_weights_are_packed_once_for_all_shapes(target):
    blobs = {blob for rows in ROWS for blob in compiled(dense(rows), target)}
    assert sum(blob.data.size >= WEIGHTS.nbytes for blob in blobs) == 1


def test_code_does_not_depend_on_the_shapes_that_came_before():
    def layer(rows):
        net = Layers((rows, 128), "float32")
        return compiled(net.finished(net.dense(net.input, 160)), "avx512")

    alone = {rows: names(layer(rows)) for rows in (1, 5, 100)}
    for first, second in itertools.permutations(alone, 2):
        in_use = layer(first)
        assert (names(in_use), names(layer(second))) == (alone[first], alone[second])


@pytest.mark.parametrize(("outputs", "rows"), [(32, 64), (64, 64), (64, 1), (96, 3)])
def test_two_targets_do_not_take_each_others_weights(outputs, rows):
    """Both use the dot that saturates, whose corrections are listed register by register."""
    graph, unit = Graph(), Quantization(1.0)
    values = np.random.default_rng(0).normal(0, 33, (outputs, 1, 1, 512)).clip(-127, 127)
    operands = graph.input("x", (1, rows, 1, 512), "int8", unit), graph.constant(values, "int8", unit)
    graph.output("y", graph.apply(ops.Conv2D(), *operands, quantization=Quantization(1500.0)))
    alone = names(compiled(graph, "avx512"))
    in_use = compiled(graph, "avx2")
    assert names(compiled(graph, "avx512")) == alone != names(in_use)
