"""The limits that a driver may have: on the steps of a work-item, the length of a launch, and a kernel's arguments."""

import numpy as np
import pytest
from gpuacc.devices import KINDS, Sketch, add_blockwise, compare_with_reference, disguised, use

from delegate import Graph, ops
from delegate.lowering import lower
from delegate.testing import Tolerance
from delegate_backends.gpuacc.kernels import KEPT, prepare
from delegate_backends.gpuacc.target import UNLIMITED

pytestmark = pytest.mark.only_on("GpuAcc")

SUMS = Tolerance(of_largest=1e-5)


def deep_integers():
    sketch = Sketch("int8")
    sketch.add(ops.FullyConnected(), sketch.input(2, 21), sketch.weights(3, 21))
    sketch.add(ops.Conv2D(stride=(2, 1), padding="same"), sketch.input(1, 4, 3, 4), sketch.weights(2, 3, 2, 4))
    sketch.add(ops.Conv2D(), sketch.input(1, 1, 2, 32), sketch.weights(4, 1, 1, 16))
    sketch.add(
        ops.DepthwiseConv2D(dilation=(2, 1), padding="same"), sketch.input(1, 5, 4, 2), sketch.weights(1, 3, 3, 2)
    )
    sketch.add(ops.MaxPool((3, 3), padding="same"), sketch.input(1, 4, 4, 2))
    sketch.add(ops.TopK(2), sketch.input(2, 21))
    return sketch.graph


def deep_floats():
    """These keep their order, and so every bit."""
    sketch = Sketch()
    x = sketch.input(2, 21)
    sketch.add(ops.CumSum(1), x)
    sketch.add(ops.ReduceProd((1,)), x)
    indices = sketch.graph.constant(np.arange(21, dtype=np.int32)[:, None] % 3)
    sketch.add(ops.ScatterNd((3, 2)), indices, sketch.input(21, 2))
    return sketch.graph


def deep_transformer():
    sketch = Sketch()
    sketch.add(ops.Attention(0.5), sketch.input(1, 2, 4), sketch.input(1, 5, 4), sketch.input(1, 5, 4))
    sketch.graph.output("blockwise", add_blockwise(sketch.graph, sketch.input(2, 16), 4, 3, 8))
    return sketch.graph


@pytest.mark.parametrize(("build", "tolerance"), [(deep_integers, ()), (deep_floats, ()), (deep_transformer, (SUMS,))])
@pytest.mark.parametrize("kind", ["cpu", "least_gpu"])
def test_too_many_steps_are_taken_in_several_kernels(monkeypatch, kind, build, tolerance):
    """On these devices no work-items share steps. In large groups, so few steps would stay within the limit."""
    traits = {**KINDS[kind], "heavy_work": UNLIMITED}  # light kernels compile sooner
    unlimited = disguised({**traits, "step_limit": UNLIMITED}).target
    limited = use(monkeypatch, {**traits, "step_limit": 8}).target
    compare_with_reference(build(), *tolerance)
    program = lower(build(), KEPT)
    whole, split = (prepare(program, target).primitives for target in (unlimited, limited))
    for node in build().nodes:
        assert sum(node.name in x.nodes for x in split) > sum(node.name in x.nodes for x in whole), node


def test_loops_longer_than_llvmpipe_allows():
    """CI runs it there too. One channel and many taps make the most rounds of each step."""
    steps = 70_000
    wide, narrow = Sketch("int32"), Sketch("int8")
    for op in ops.Sum((1,)), ops.CumSum(1), ops.TopK(2):
        wide.add(op, wide.input(1, steps))
    wide.add(ops.ScatterNd((2,)), wide.graph.constant(np.ones((steps, 1), np.int32)), wide.input(steps))
    narrow.add(ops.FullyConnected(), narrow.input(1, steps), narrow.weights(2, steps), scale=30)
    narrow.add(ops.Conv2D(), narrow.input(1, 8192, 6, 1), narrow.weights(24, 8192, 1, 1), scale=10)
    narrow.add(ops.DepthwiseConv2D(), narrow.input(1, 16384, 4, 4), narrow.weights(1, 16384, 1, 4), scale=10)
    compare_with_reference(wide.graph)
    compare_with_reference(narrow.graph)


def test_a_long_launch_is_made_in_pieces(monkeypatch):
    use(monkeypatch, {**KINDS["gpu"], "launch_limit": 500, "group_limit": 16})
    sketch = Sketch("int8")
    sketch.add(ops.FullyConnected(), sketch.input(50, 8), sketch.weights(20, 8))
    sketch.add(ops.Sum((1,)), sketch.input(70, 30), scale=2)
    sketch.add(ops.Add(), sketch.input(70, 30), sketch.input(30))
    workload = compare_with_reference(sketch.graph).stages[0].workload
    assert min(len(command.pieces) for command in workload._commands) > 1
    assert "clFlush" in {call.name for call in workload._launcher.calls}


def test_no_kernel_takes_more_arguments_than_every_device_allows():
    graph = Graph()
    total, *others = (graph.input(str(index), (2, 3), "int32") for index in range(100))
    for index, x in enumerate(others):
        total = graph.apply(ops.Add(), graph.apply(ops.Mul(), total, graph.constant(np.int32(index))), x)
    graph.output("y", total)
    launches = compare_with_reference(graph).stages[0].workload._executable.launches
    assert max(sum(4 if isinstance(x, int) else 12 for x in launch.arguments) for launch in launches) <= 1024
