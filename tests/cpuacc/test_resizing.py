"""Which kernels and weights a graph gets when it comes again with other extents."""

import numpy as np
import pytest
from cpuacc.layers import steps_for

from delegate import Graph, load, ops
from delegate.graph import Varying
from delegate_backends.cpuacc.target import chosen_target

pytestmark = pytest.mark.only_on("CpuAcc")


def kernel_for(batch, columns, varying):
    graph = Graph()
    x = graph.input("x", (batch, 6, columns + 2, 8), "float32")
    graph.output("y", graph.apply(ops.Conv2D(), x, graph.constant(np.ones((16, 3, 3, 8), np.float32))))
    graph.varying = varying
    (step,) = steps_for(graph, chosen_target())
    return step.kernel


def test_new_lengths_share_their_code():
    assert len({kernel_for(1, columns, Varying.ALL) for columns in (17, 20, 25, 33)}) == 1


def test_a_new_batch_size_keeps_the_tile_that_fits_the_rows():
    assert kernel_for(3, 18, Varying.BATCH) == kernel_for(3, 18, Varying.NONE)


@pytest.mark.parametrize("rows", [(1, 2, 3, 5, 8, 13, 64, 100), (100, 64, 13, 8, 5, 3, 2, 1)])
def test_large_weights_are_packed_once_for_all_shapes(rows):
    weights, networks = np.random.default_rng(0).normal(size=(768, 1024)).astype(np.float32), []
    for count in rows:
        graph = Graph()
        x = graph.input("x", (count, 1024), "float32")
        graph.output("y", graph.apply(ops.FullyConnected(), x, graph.constant(weights)))
        graph.varying = Varying.BATCH if networks else Varying.NONE
        networks.append(load(graph, "CpuAcc"))
        result = networks[-1].run({"x": np.eye(count, 1024, dtype=np.float32)})["y"]
        np.testing.assert_array_equal(result, weights.T[:count])
    blobs = {blob for network in networks for blob in network.stages[0].workload.save()}
    assert sum(blob.data.size >= weights.nbytes for blob in blobs) == 1
