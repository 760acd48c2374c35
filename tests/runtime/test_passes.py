"""Rewrites leave the nodes that they should, and the same bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import delegate
from delegate import Graph, Options, Quantization, ops
from delegate.backend import Support
from delegate.graph.ops import Activation
from delegate.runtime.passes import simplify
from delegate_backends.cpuref import CpuRef

RNG = np.random.default_rng(0)
TO_LAST, TO_FIRST = ops.Transpose((0, 2, 3, 1)), ops.Transpose((0, 3, 1, 2))
STEPS = Quantization(0.05, 7)


def whole_numbers(shape, dtype):
    """Small enough that sums are exact in any order."""
    return RNG.integers(-3, 4, shape).astype(dtype)


def chain(shape, *steps, dtype="float32"):
    """A step is an op, or a function of the graph and the latest tensor."""
    graph = Graph()
    x = graph.input("x", shape, dtype, STEPS if dtype == "int8" else None)
    for step in steps:
        x = step(graph, x) if callable(step) else graph.apply(step, x)
    graph.output("y", x)
    return graph


def convolution(size=(3, 3), weights=None, **attributes):
    def step(graph, x):
        values = whole_numbers((4, *size, x.shape[-1]), x.dtype) if weights is None else weights
        kernel = graph.constant(values, quantization=x.quantization and Quantization(0.1))
        return graph.apply(ops.Conv2D(**attributes), x, kernel)

    return step


def simplified(graph, backend="CpuRef", judge=CpuRef):
    """The names of the ops that are left, once the backend has shown that they compute what the graph does."""
    result = simplify(graph, judge(Options()))
    for node in result.nodes:
        assert node.op.infer(*node.inputs).shape == node.output.shape
    inputs = {name: whole_numbers(x.shape, x.dtype) for name, x in graph.inputs.items()}
    expected = delegate.load(graph, ["CpuRef"]).run(inputs)
    for name, actual in delegate.load(result, [backend]).run(inputs).items():
        np.testing.assert_array_equal(actual, expected[name], strict=True)
    return [node.op.name for node in result.nodes if node.op.name != "Reshape"]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_channels_first_network_runs_channels_last(backend, dtype):
    def residual(graph, x):
        scale = graph.constant(whole_numbers((4, 1, 1), dtype), quantization=x.quantization)
        return graph.apply(ops.Concatenate(1), x, graph.apply(ops.Add(), x, graph.apply(ops.Mul(), x, scale)))

    middle = ops.Clamp(0), residual, ops.Slice((0, 1, 0, 0), (2, 6, 4, 5)), ops.Pad(((0, 0), (0, 0), (1, 1), (2, 0)))
    last = convolution(stride=(2, 1), padding="same"), TO_FIRST, ops.ReduceMax((2, 3))
    graph = chain((2, 3, 6, 7), TO_LAST, convolution(), TO_FIRST, *middle, TO_LAST, *last, dtype=dtype)
    expected = ["Transpose", "Conv2D", "Mul", "Add", "Concatenate", "Slice", "Conv2D", "ReduceMax"]
    assert simplified(graph, backend) == expected


def test_transpositions_cancel_across_reshapes_that_keep_axes_together(backend):
    graph = chain((2, 3, 4, 6), TO_FIRST, ops.Reshape((2, 2, 3, 1, 12)), ops.Transpose((0, 4, 3, 1, 2)))
    assert simplified(graph, backend) == []


def test_a_softmax_over_channels_moves_to_the_last_axis():
    assert simplified(chain((2, 3, 4, 6), TO_FIRST, ops.Softmax(1), TO_LAST)) == ["Softmax"]


def test_a_sum_keeps_the_order_of_its_terms():
    assert simplified(chain((2, 3, 4, 6), TO_FIRST, ops.Sum((1, 2)))) == ["Transpose", "Sum"]


@pytest.mark.parametrize(
    ("pad", "weights"),
    [
        (ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0)), "reflect"), None),
        (ops.Pad(((0, 0), (1, 1), (1, 1), (0, 1))), None),
        (lambda graph, x: graph.apply(ops.Pad(((0, 0), (1, 1), (0, 0), (0, 0))), x, graph.constant(1, x.dtype)), None),
        (ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0))), np.full((1, 1, 1, 2), np.inf, np.float32)),
    ],
    ids=["mirrored", "channels", "ones", "infinite weights"],
)
def test_a_padding_that_a_convolution_cannot_imitate_stays(pad, weights):
    assert simplified(chain((1, 4, 4, 2), pad, convolution(weights=weights))) == ["Pad", "Conv2D"]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_dilated_convolution_over_time_is_restored(backend, dtype):
    start = ops.Pad(((0, 0), (0, 0), (3, 3))), ops.Transpose((0, 2, 1)), ops.Slice((0, 0, 0), (2, 17, 5))
    middle = ops.SpaceToBatch((3,), ((0, 1),)), ops.Reshape((6, 1, 6, 5)), convolution((1, 3)), ops.Reshape((6, 4, 4))
    graph = chain((2, 5, 11), *start, *middle, ops.BatchToSpace((3,), ((0, 1),)), dtype=dtype)
    assert simplified(graph, backend) == ["Transpose", "Conv2D"]


@pytest.mark.parametrize(
    ("attributes", "block", "crops", "restored"),
    [
        ({}, (2, 3), ((0, 1), (1, 0)), True),
        ({"padding": "same", "dilation": (1, 2)}, (2, 3), ((2, 0), (0, 3)), True),
        ({}, (2, 3), ((0, 0), (2, 0)), False),
        ({}, (3, 2), ((0, 0), (0, 0)), False),
        ({"stride": (2, 1)}, (2, 3), ((0, 0), (0, 0)), False),
    ],
)
def test_a_dilation_is_restored_only_where_it_is_one(attributes, block, crops, restored):
    steps = ops.SpaceToBatch((2, 3), ((1, 2), (1, 0))), convolution(**attributes), ops.BatchToSpace(block, crops)
    assert (simplified(chain((2, 9, 11, 3), *steps)) == ["Conv2D"]) == restored


def beside_a_spread_pixel(spread, place=0):
    def step(graph, x):
        pixel = graph.apply(ops.Slice((0, 2, 1, 0), (2, 1, 1, 3)), x)
        parts = [x, graph.apply(ops.Clamp(0), x)]
        parts.insert(place, graph.apply(spread, pixel))
        return graph.apply(ops.Concatenate(3), *parts)

    return step


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "spread", [ops.ResizeBilinear((4, 8)), ops.ResizeNearestNeighbor((4, 8)), ops.BroadcastTo((2, 4, 8, 3))], ids=str
)
def test_channels_that_are_the_same_in_every_pixel_are_multiplied_once(backend, spread, place):
    def mix(graph, x):
        weights, bias = (graph.constant(whole_numbers(shape, "float32")) for shape in ((6, 1, 1, 13), (6,)))
        return graph.apply(ops.Conv2D(activation=Activation.RELU), x, weights, bias)

    graph = chain((2, 4, 8, 5), beside_a_spread_pixel(spread, place), mix)
    sampled = [spread.name] if isinstance(spread, ops.ResizeBilinear) else []
    assert simplified(graph, backend) == ["Slice", "Clamp", "Conv2D", *sampled, "Concatenate", "Conv2D", "Add"]


@pytest.mark.parametrize(
    ("mix", "dtype"),
    [
        (convolution(padding="same"), "float32"),
        (convolution((1, 1), stride=(2, 2)), "float32"),
        (convolution((1, 1), padding=((1, 0), (0, 0))), "float32"),
        (convolution((1, 1)), "int8"),
    ],
)
def test_uniform_channels_stay_in_any_other_convolution(mix, dtype):
    graph = chain((2, 4, 8, 5), beside_a_spread_pixel(ops.BroadcastTo((2, 4, 8, 3))), mix, dtype=dtype)
    assert simplified(graph)[-3:] == ["BroadcastTo", "Concatenate", "Conv2D"]


def test_a_clamp_stays_if_something_else_reads_its_input():
    graph = chain((1, 4, 4, 2), convolution(), ops.Clamp(0, 6))
    assert simplified(graph) == ["Conv2D"]
    graph.output("unclamped", graph.nodes[0].output)
    assert simplified(graph) == ["Conv2D", "Clamp"]


def test_no_rewrite_gives_a_backend_a_node_that_it_declines():
    class NamedPaddingOnly(CpuRef):
        def supports(self, node):
            return Support.yes() if isinstance(getattr(node.op, "padding", ""), str) else Support.no("explicit padding")

    graph = chain((1, 4, 4, 2), ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0))), convolution(), ops.Clamp(0))
    assert simplified(graph, judge=NamedPaddingOnly) == ["Pad", "Conv2D"]


def test_a_refused_rewrite_does_not_cost_the_others_of_its_pass():
    class NoFusedRelu6(CpuRef):
        def supports(self, node):
            return Support.no("ReLU6") if getattr(node.op, "activation", None) is Activation.RELU6 else Support.yes()

    graph = chain((1, 6, 6, 2), convolution(), ops.Clamp(0, 6), convolution(), ops.Clamp(0))
    assert simplified(graph, judge=NoFusedRelu6) == ["Conv2D", "Clamp", "Conv2D"]


def test_transpositions_still_cancel_beside_a_node_that_is_refused_in_another_order():
    class NoJoinsOfLastAxes(CpuRef):
        def supports(self, node):
            return Support.no("the last axis") if node.op == ops.Concatenate(3) else Support.yes()

    def doubled(graph, x):
        return graph.apply(ops.Concatenate(1), x, x)

    graph = chain((2, 3, 4, 5), TO_FIRST, ops.Neg(), TO_LAST, TO_FIRST, doubled, TO_LAST, ops.Neg(), TO_FIRST)
    assert simplified(graph, judge=NoJoinsOfLastAxes) == ["Neg", "Transpose", "Concatenate", "Neg"]


def random_node(draw, graph, x, others):
    axis, order = draw(st.integers(-x.rank, x.rank - 1)), draw(st.permutations(range(x.rank)))
    match draw(st.sampled_from(["transpose"] * 3 + ["reshape"] * 2 + ["subtract", "pad", "slice", "join", "sum"])):
        case "transpose":
            return graph.apply(ops.Transpose(tuple(order)), x)
        case "reshape":
            shape, left = [], x.size
            for _ in range(draw(st.integers(0, 4))):
                shape.append(draw(st.sampled_from([n for n in (1, 2, 3, 4, 6) if left % n == 0])))
                left //= shape[-1]
            return graph.apply(ops.Reshape((*shape, left)), x)
        case "subtract":
            constant = graph.constant(whole_numbers(x.shape[axis:], x.dtype))
            pairs = ((y, zip(y.shape[::-1], x.shape[::-1], strict=False)) for y in others if y.rank <= x.rank)
            fitting = [y for y, extents in pairs if all(n in (1, m) for n, m in extents)]
            return graph.apply(ops.Sub(), draw(st.sampled_from([constant, *fitting])), x)
        case "pad":
            return graph.apply(ops.Pad(tuple((n % 2, n // 3) for n in order), "edge"), x)
        case "slice":
            sizes = tuple(draw(st.integers(1, extent)) for extent in x.shape)
            return graph.apply(ops.Slice(tuple(n - 1 for n in x.shape), sizes, (-1,) * x.rank), x)
        case "join":
            return graph.apply(
                ops.Concatenate(axis), x, draw(st.sampled_from([y for y in others if y.shape == x.shape]))
            )
    return graph.apply(ops.Sum(tuple(order[:2]), keep_dims=x.rank < 3 or draw(st.booleans())), x)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_graph_of_rearrangements_keeps_its_results(data):
    graph = Graph()
    tensors = [graph.input("x", data.draw(st.lists(st.integers(1, 4), min_size=2, max_size=4)), "float32")]
    for _ in range(data.draw(st.integers(2, 9))):
        tensors.append(random_node(data.draw, graph, data.draw(st.sampled_from(tensors[-2:])), tensors))
    for number, tensor in enumerate([tensors[-1], data.draw(st.sampled_from(tensors[1:]))]):
        graph.output(str(number), tensor)
    simplified(graph)


def pruned(dtype, reads_the_middle_too=False):
    """Convolution, depthwise, convolution, convolution. The last two ignore some of their input's channels."""
    graph, zero = Graph(), {"uint8": 131}.get(dtype, 0)
    steps = None if dtype == "float32" else Quantization(0.05, {"int16": 0}.get(dtype, 7))

    def layer(op, x, weights):
        count = weights.shape[op.weight_axes[0]]
        if steps is None:
            return graph.apply(op, x, graph.constant(weights, dtype))
        scales = RNG.uniform(0.02, 0.2, 1 if dtype == "uint8" else count)
        kernel = graph.constant(
            weights + zero, "uint8" if zero else "int8", Quantization(scales, zero, op.weight_axes[0])
        )
        bias = graph.constant(whole_numbers(count, int) * 9, "int32", Quantization(scales * steps.scales[0]))
        return graph.apply(op, x, kernel, bias, quantization=steps)

    middle, last = whole_numbers((40, 1, 1, 70), int), whole_numbers((5, 3, 3, 40), int)
    last[..., np.arange(40) % 4 > 0] = 0
    middle[::4, ..., np.arange(70) % 3 > 0] = 0  # only the channels that `last` ignores use these
    middle[1:10, ..., np.arange(70) % 3 > 0] = 0
    x = layer(ops.Conv2D(), graph.input("x", (1, 6, 6, 3), dtype, steps), whole_numbers((70, 1, 1, 3), int))
    x = layer(ops.DepthwiseConv2D(padding="same"), x, whole_numbers((1, 3, 3, 70), int))
    if reads_the_middle_too:
        graph.output("middle", x)
    graph.output("y", layer(ops.Conv2D(padding="same"), layer(ops.Conv2D(), x, middle), last))
    return graph


@pytest.mark.parametrize(
    ("dtype", "reads_the_middle_too", "channels"),
    [
        ("int8", False, [32, 32, 16, 5]),
        ("uint8", False, [32, 32, 16, 5]),
        ("int16", False, [32, 32, 16, 5]),
        ("int8", True, [70, 70, 16, 5]),
        ("float32", False, [70, 70, 40, 5]),
    ],
)
def test_channels_that_meet_only_zero_weights_are_left_out(backend, dtype, reads_the_middle_too, channels):
    graph = pruned(dtype, reads_the_middle_too)
    simplified(graph, backend)
    assert [node.output.shape[3] for node in simplify(graph, CpuRef(Options())).nodes] == channels
