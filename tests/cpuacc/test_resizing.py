"""Which kernels and weights a graph gets when it comes again with other extents."""

import numpy as np
import pytest

from delegate import Graph, load, ops

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.mark.parametrize("rows", [(1, 2, 3, 5, 8, 13, 64, 100), (100, 64, 13, 8, 5, 3, 2, 1)])
def test_large_weights_are_packed_once_for_all_shapes(rows):
    weights, networks = np.random.default_rng(0).normal(size=(768, 1024)).astype(np.float32), []
    for count in rows:
        graph = Graph()
        x = graph.input("x", (count, 1024), "float32")
        graph.output("y", graph.apply(ops.FullyConnected(), x, graph.constant(weights)))
        networks.append(load(graph, "CpuAcc"))
        result = networks[-1].run({"x": np.eye(count, 1024, dtype=np.float32)})["y"]
        np.testing.assert_array_equal(result, weights.T[:count])
    blobs = {blob for network in networks for blob in network.stages[0].workload.save()}
    assert sum(blob.data.size >= weights.nbytes for blob in blobs) == 1
