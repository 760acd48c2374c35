"""Which kernels are joined into one launch. test_kernels.py runs a chain as each kind of device gets it."""

import dataclasses
import json

import pytest
from gpuacc.devices import KINDS, Sketch, bottleneck, compare_with_reference, disguised, labels, use

from delegate import ops
from delegate.lowering import lower
from delegate.testing import Tolerance
from delegate_backends.gpuacc.kernels import KEPT, ChainKernel, Kernel, chained, kernel_for, prepare
from delegate_backends.gpuacc.link import linker, tuning

pytestmark = pytest.mark.only_on("GpuAcc")

SUMS = Tolerance(of_largest=1e-5)
LARGE_GPU = {**KINDS["gpu"], "compute_units": 132, "group_limit": 256, "step_limit": 1 << 18}


def launches(graph, traits):
    """The members of each. Nothing is built."""
    target = dataclasses.replace(disguised().target, **traits)
    kernels = chained([kernel_for(x, target) for x in prepare(lower(graph, KEPT), target).primitives])
    return [len(kernel.members) if isinstance(kernel, ChainKernel) else 1 for kernel in kernels]


def pointwise(sketch, x, channels):
    return sketch.apply(ops.Conv2D(), x, sketch.weights(channels, 1, 1, x.shape[3]))


def test_a_launch_ends_only_before_a_window():
    sketch = Sketch("int8")
    x = sketch.input(1, 28, 28, 32)
    for stride in 1, 2, 1:
        x = pointwise(sketch, x, 192)
        x = sketch.apply(ops.DepthwiseConv2D(stride=(stride, stride), padding="same"), x, sketch.weights(1, 3, 3, 192))
        x = pointwise(sketch, x, 32)
    sketch.graph.output("y", x)
    assert launches(sketch.graph, LARGE_GPU) == [1, 3, 3, 2]
    for step_limit, expected in (1 << 30, [1, 3, 3, 2]), (192, [1] * 9):
        assert launches(sketch.graph, {**KINDS["cpu"], "compute_units": 16, "step_limit": step_limit}) == expected


def test_repeated_blocks_share_a_kernel_and_a_profile_names_all_that_is_in_one(monkeypatch):
    use(monkeypatch, KINDS["cpu"])
    sketch = Sketch("int8")
    x = sketch.input(1, 2, 2, 4)
    for zero_point in 1, 2:
        x = sketch.apply(ops.DepthwiseConv2D(padding="same"), x, sketch.weights(1, 3, 3, 4))
        weights, quantization = sketch.weights(4, 1, 1, 4), sketch.quantization(0.02, zero_point)
        x = sketch.graph.add_node(ops.Conv2D(), x, weights, quantizations=[quantization]).output
    sketch.graph.output("y", x)
    executable = compare_with_reference(sketch.graph).stages[0].workload._executable
    names = [node.name for node in sketch.graph.nodes]
    assert executable.steps == [("chain", tuple(names[:2]), 208), ("chain", tuple(names[2:]), 208)]
    assert len({launch.kernel for launch in executable.launches}) == 1


def test_a_layer_that_needs_the_whole_device_keeps_its_own_launch():
    sketch = Sketch()
    x = sketch.apply(ops.FullyConnected(), sketch.input(1, 1024), sketch.weights(1024, 1024))
    sketch.add(ops.FullyConnected(), x, sketch.weights(1024, 1024))
    assert launches(sketch.graph, LARGE_GPU) == [1, 1]


@pytest.mark.parametrize(
    ("follow", "members"),
    [
        (lambda s, x: s.add(ops.FullyConnected(), x, s.weights(8, 8)), 2),
        (lambda s, x: s.add(ops.FullyConnected(), s.apply(ops.Transpose((1, 0)), x), s.weights(8, 8)), 1),
        (lambda s, x: s.add(ops.FullyConnected(), s.apply(ops.Reshape((4, 16)), x), s.weights(8, 16)), 1),
        (lambda s, x: s.add(ops.BatchMatMul(), s.input(8, 8), x), 1),
    ],
    ids=["own row", "transposed", "two rows as one", "as weights"],
)
def test_a_member_reads_no_other_groups_pixels(monkeypatch, follow, members):
    monkeypatch.setattr(ChainKernel, "saving", lambda chain: len(chain.members))
    sketch = Sketch()
    x = sketch.apply(ops.FullyConnected(), sketch.input(8, 8), sketch.weights(8, 8))
    sketch.graph.output("first", x)
    follow(sketch, x)
    assert max(launches(sketch.graph, LARGE_GPU)) == members


def test_a_chain_that_the_device_cannot_run_is_parted(monkeypatch):
    use(monkeypatch, {**LARGE_GPU, "group_limit": 16})
    verdicts, fits = iter([False]), linker._fits
    monkeypatch.setattr(linker, "_fits", lambda *arguments: next(verdicts, fits(*arguments)))
    assert labels(compare_with_reference(bottleneck("float32"), SUMS)) == ["depthwise", "product", "product"]


def test_tuning_parts_a_chain_that_is_slower_than_its_members(monkeypatch, tmp_path):
    use(monkeypatch, {**LARGE_GPU, "group_limit": 16})
    path, times = tmp_path / "tuned.json", iter([1.0])
    monkeypatch.setattr(Kernel, "schedules", lambda kernel: [kernel.default()])
    monkeypatch.setattr(tuning, "measure", lambda queue, command: next(times, 0.1))
    for level in 1, 0:
        network = compare_with_reference(bottleneck("float32"), SUMS, gpu_tuning_level=level, gpu_tuning_file=path)
        assert labels(network) == ["depthwise", "product", "product"]
    (entries,) = json.loads(path.read_text())["devices"].values()
    assert [entry["parted"] for entry in entries.values() if "parted" in entry] == [True]
