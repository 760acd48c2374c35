"""Which kernels a graph gets when it comes again with other extents."""

from unittest import mock

import numpy as np
import pytest

from delegate import Graph, ops
from delegate.backend import Options, create_backend
from delegate_backends.cpuacc import backend

pytestmark = pytest.mark.only_on("CpuAcc")


def kernels_for(*sizes):
    """The code of one convolution at each (batch, columns), from one backend."""
    cpu, kernels = create_backend("CpuAcc", Options()), []
    for batch, columns in sizes:
        graph = Graph()
        x = graph.input("x", (batch, 6, columns + 2, 8), "float32")
        graph.output("y", graph.apply(ops.Conv2D(), x, graph.constant(np.ones((16, 3, 3, 8), np.float32))))
        with mock.patch.object(backend, "CpuWorkload") as workload:
            cpu.compile(graph)
        (step,) = workload.call_args.args[1]
        kernels.append(step.kernel)
    return kernels


def test_new_lengths_share_their_code():
    assert len(set(kernels_for(*((1, columns) for columns in (18, 17, 20, 25, 33)))[1:])) == 1


def test_a_new_batch_size_keeps_the_tile_that_fits_the_rows():
    _, resized = kernels_for((2, 18), (3, 18))
    assert [resized] == kernels_for((3, 18))
