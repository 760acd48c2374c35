"""Chains that run strip by strip, and Winograd's method, give what whole layers give."""

import dataclasses

import numpy as np
import pytest
from cpuacc.layers import Layers, compile_as_for_recent_zen, steps_for
from litert_models import check_network
from onnx_text import model

import delegate
import delegate.onnx
from delegate import Quantization, ops
from delegate.testing import Tolerance, assert_matches
from delegate_backends.cpuacc import backend
from delegate_backends.cpuacc.link import chain_walk
from delegate_backends.cpuacc.target import TARGET_VARIABLE, StripSizes, chosen_target, host_target

pytestmark = pytest.mark.only_on("CpuAcc")

# Forgets all that the thread's memory holds, and takes one task: as a thread would that is given only this band.
BAND_BY_BAND = """
define i32 @kernel(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) #0 {
entry:
  %size = getelementptr i64, ptr %arguments, i64 2
  %bytes = load i64, ptr %size
  br label %loop
loop:
  %last = phi i64 [%end, %entry], [%first, %loop]
  %first = sub i64 %last, 1
  call void @llvm.memset.p0.i64(ptr %scratch, i8 126, i64 %bytes, i1 false)
  call i32 @bands(ptr %arguments, i64 %first, i64 %last, ptr %scratch)
  %more = icmp sgt i64 %first, %begin
  br i1 %more, label %loop, label %done
done:
  ret i32 0
}
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
"""


def with_tiny_strips():
    sizes = StripSizes(least_image_bytes=64, most_repeated=1, strip_bytes=512, fewest_pixels=1, strips_per_slide=1)
    return dataclasses.replace(chosen_target(), strips=sizes)


@pytest.fixture(params=["whole", "band by band"])
def _chains_everywhere(request, monkeypatch):
    monkeypatch.setattr(backend.CpuAcc, "cache_key", lambda self: None)
    monkeypatch.setattr(backend, "chosen_target", with_tiny_strips)
    if request.param != "whole":
        plain = chain_walk._write_plan(chosen_target().architecture).replace("i32 @kernel", "internal i32 @bands")
        monkeypatch.setattr(chain_walk, "_write_plan", lambda _: plain + BAND_BY_BAND)


def results_of(graph, feed):
    return [delegate.load(graph, name).run(feed)["0"] for name in ("CpuAcc", "CpuRef")]


def residual_network(shape, dtype):
    net = Layers(shape, dtype)
    x = first = net.conv(net.input, 16, 3)
    x = net.apply(ops.Add(), x, net.conv(net.depthwise(net.conv(x, 40)), 16))
    x = net.apply(ops.Concatenate(3), net.conv(net.conv(x, 16, 3), 20, 3), net.conv(first, 4))
    return net.finished(net.conv(net.apply(ops.MaxPool((3, 3), stride=(2, 2), padding="same"), x), 5)), net.feed


@pytest.mark.usefixtures("_chains_everywhere")
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_residual_network_is_one_chain(dtype):
    graph, feed = residual_network((1, 67, 29, 3), dtype)
    assert_matches(*results_of(graph, feed), Tolerance(of_largest=1e-5) if dtype == "float32" else Tolerance())
    assert [step.label.split()[0] for step in steps_for(graph, with_tiny_strips())] == ["Chain"]


@pytest.mark.usefixtures("_chains_everywhere")
@pytest.mark.parametrize("is_padded", [True, False])
def test_the_body_of_a_loop_has_chains_too(is_padded):
    """The last layer writes over the image that the first one reads, so those two cannot be in one chain."""
    shape = 1, 67, 29, 8
    outer, condition, body = (Layers(shape, "int8") for _ in range(3))
    counts = [net.graph.input("count", (), "int32") for net in (condition, body)]
    condition.finished(condition.graph.apply(ops.Less(), counts[0], condition.graph.constant(3, "int32")))
    x = body.input if is_padded else body.graph.apply(ops.Slice((0, 66, 0, 0), shape, (1, -1, 1, 1)), body.input)
    x = body.conv(body.depthwise(body.conv(x, 24, 3 if is_padded else 1)), 8)
    body.finished(x, body.graph.apply(ops.Add(), counts[1], body.graph.constant(1, "int32")))
    loop = outer.graph.add_node(ops.While(condition.graph, body.graph), outer.input, outer.graph.constant(0, "int32"))
    graph = outer.finished(loop.output)
    assert_matches(*results_of(graph, outer.feed), Tolerance())
    assert "Chain" in [step.label.split()[0] for step in steps_for(graph, with_tiny_strips())]


@pytest.mark.usefixtures("_chains_everywhere")
def test_dilated_layers_of_a_sound_are_one_chain():
    net = Layers((1, 1, 1003, 48), "float32")
    x = net.input
    for taps, dilation in (3, 5), (7, 3):
        x = net._weighted(ops.Conv2D(padding="same", dilation=(1, dilation)), x, (48, 1, taps, 48), 0)
    graph = net.finished(x)
    assert_matches(*results_of(graph, net.feed), Tolerance(of_largest=1e-5))
    assert [step.label.split()[0] for step in steps_for(graph, with_tiny_strips())] == ["Chain"]


@pytest.mark.usefixtures("_chains_everywhere")
def test_an_infinity_stays_in_its_windows():
    net = Layers((1, 40, 24, 16), "float32")
    net.feed["x"][0, 21, 9, 3] = np.inf
    weights = net.graph.constant(net.rng.uniform(0.1, 1, (16, 3, 3, 16)).astype(np.float32))
    graph = net.finished(net.apply(ops.Conv2D(padding="same"), net.input, weights))
    ours, reference = results_of(graph, net.feed)
    assert_matches(ours, reference, Tolerance(of_largest=1e-5))
    assert np.isinf(ours).sum() == 9 * 16


@pytest.mark.usefixtures("_chains_everywhere")
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_random_networks(dtype):
    for seed in range(200, 212):
        check_network("CpuAcc", dtype, seed)


def open_network(backend):
    """A skip past two layers, a change of scale each way, and a second skip past all of that."""
    body = """
        a = Conv<pads=[1, 1, 1, 1]>(x, first)  b = Conv<pads=[1, 1, 1, 1]>(a, square)
        c = Conv<group=16, pads=[2, 2, 2, 2]>(b, depthwise)  d = Add(a, c)
        e = Conv<strides=[2, 2], auto_pad="SAME_UPPER">(d, square)  f = Conv<strides=[2, 2]>(a, point)
        g = Add(e, f)  y = Conv(g, point)
    """
    weights = {"first": (16, 3, 3, 3), "square": (16, 16, 3, 3), "depthwise": (16, 1, 5, 5), "point": (16, 16, 1, 1)}
    return delegate.load(delegate.onnx.load(model("float[1, 3, h, w] x", body, **weights)), [backend])


@pytest.mark.usefixtures("_chains_everywhere")
def test_one_chain_serves_all_sizes():
    ours, reference, workloads = open_network("CpuAcc"), open_network("CpuRef"), []
    for size in (60, 30), (67, 29), (1, 1), (2, 90), (150, 3), (33, 33), (5, 4), (201, 70):
        feed = {"x": np.random.default_rng(0).standard_normal((1, 3, *size), np.float32)}
        assert_matches(ours.run(feed)["y"], reference.run(feed)["y"], Tolerance(of_largest=1e-5), f"for {size}")
        workloads += [stage.workload for stage in ours.stages]
    assert len(set(workloads)) == 2
    assert any(timing.label.startswith("Chain") for timing in workloads[-1].profile([feed["x"]], [ours.run(feed)["y"]]))


def test_an_open_image_needs_memory_for_a_few_rows():
    network = open_network("CpuAcc")
    for size in (400, 300), (500, 200), (4000, 250):
        network.run({"x": np.zeros((1, 3, *size), np.float32)})
    assert network.stages[0].workload.memory.nbytes < 4000 * 250 * 16 * 4


def test_a_large_image_needs_memory_for_a_few_rows():
    graph, _ = residual_network((1, 1080, 640, 3), "int8")
    assert delegate.load(graph, "CpuAcc").stages[0].workload.memory.nbytes < 1080 * 640 * 16 // 4


def test_a_mean_of_everything_leaves_the_layers_before_it_to_all_threads():
    net = Layers((1, 200, 200, 3), "float32")
    graph = net.finished(net.apply(ops.Mean((1, 2, 3)), net.conv(net.conv(net.input, 8, 3), 4)))
    assert max(steps_for(graph, chosen_target()), key=lambda step: step.macs).tasks > 1


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "dilation"),
    [(7, 7, "int8", 1), (14, 11, "uint8", 1), (43, 50, "int8", 1), (37, 26, "int8", 3)],
)
@pytest.mark.parametrize("is_baseline", [True, False])
def test_integers_are_exact_in_winograds_method(monkeypatch, rows, columns, dtype, dilation, is_baseline):
    if is_baseline or host_target().is_arm:
        monkeypatch.setenv(TARGET_VARIABLE, "neon" if host_target().is_arm else "sse2")
    target = dataclasses.replace(with_tiny_strips(), is_recent_zen=True)
    monkeypatch.setattr(backend, "chosen_target", lambda: target)
    rng, graph, limits = np.random.default_rng(0), delegate.Graph(), np.iinfo(dtype)
    middle, depth = limits.min + 128, 27 if is_baseline else 67  # beside VNNI, the method needs more channels
    x, weights = (rng.choice([limits.min, limits.max], (*shape, depth)) for shape in ((2, rows, columns), (21, 3, 3)))
    x[0], weights[:2] = limits.min, np.reshape([limits.min, limits.max], (2, 1, 1, 1))
    image = graph.input("x", x.shape, dtype, Quantization(1.0, middle + 7))
    weights = graph.constant(weights, dtype, Quantization(1.0, middle))
    op = ops.Conv2D(padding="same", dilation=(dilation, dilation))
    graph.output("0", graph.apply(op, image, weights, quantization=Quantization(25e3, middle)))
    ours, reference = results_of(graph, {"x": x.astype(dtype)})
    np.testing.assert_array_equal(ours, reference)
    assert len(np.unique(reference)) > 20
    assert any(
        step.label.split()[0] in ("Winograd", "Transform")
        for step in steps_for(graph, dataclasses.replace(target, strips=StripSizes()))
    )


@pytest.mark.parametrize(("dtype", "most"), [("int8", 127), ("uint8", 100), ("uint8", 127)])
def test_factored_integers_are_exact_at_their_extremes(monkeypatch, dtype, most):
    """Uniform weights and a checkered image have the greatest transforms. In the last case their sum overflows."""
    compile_as_for_recent_zen(monkeypatch)
    rng, graph, limits = np.random.default_rng(0), delegate.Graph(), np.iinfo(dtype)
    middle = limits.min + 128
    squares = np.add.outer(np.arange(16) // 2, np.arange(16) // 2) % 2
    x = np.stack([squares, squares, 1 - squares])[..., None].repeat(70, 3) * 255 + limits.min
    x[0] = rng.integers(limits.min, limits.max, x.shape[1:])
    weights = middle + most * rng.choice([-1, 1], (50, 1, 1, 70)) * np.ones((3, 3, 1))
    image = graph.input("x", x.shape, dtype, Quantization(1.0, middle))
    weights = graph.constant(weights, dtype, Quantization(1.0, middle))
    graph.output("0", graph.apply(ops.Conv2D(padding="same"), image, weights, quantization=Quantization(2e4, middle)))
    ours, reference = results_of(graph, {"x": x.astype(dtype)})
    np.testing.assert_array_equal(ours, reference)
    assert len(np.unique(reference)) > 20


def test_what_a_tile_computes_past_the_image_raises_no_error(monkeypatch):
    """Only a window that lay wholly in the padding would give a negative number, which has no root."""
    monkeypatch.setenv(TARGET_VARIABLE, "neon" if host_target().is_arm else "sse2")
    graph, unit = delegate.Graph(), Quantization(1.0)
    x, weights, bias = np.ones((1, 13, 14, 16), np.int8), np.ones((16, 3, 3, 16)), np.full(16, -30)
    operands = graph.input("x", x.shape, "int8", unit), graph.constant(weights, "int8", unit)
    sums = graph.apply(ops.Conv2D(padding="same"), *operands, graph.constant(bias, "int32", unit), quantization=unit)
    graph.output("0", graph.apply(ops.Rsqrt(), sums, quantization=Quantization(0.002)))
    np.testing.assert_array_equal(*results_of(graph, {"x": x}))
    assert any(step.label.split()[0] in ("Winograd", "Transform") for step in steps_for(graph, chosen_target()))
