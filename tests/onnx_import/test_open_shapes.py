"""Shapes that only a run shows, control flow, and random numbers."""

import numpy as np
import pytest
from onnx_text import model, run

import delegate
import delegate.onnx
from delegate import ExecutionError, InputError


def network_of(proto, backend):
    return delegate.load(delegate.onnx.load(proto), [backend])


def op_names(network):
    return {node.op.name for stage in network.stages for node in stage.nodes}


def test_one_network_takes_any_length(backend):
    body = "s = Shape(x)  n = Gather(s, one)  r = Range(zero, n, one)  f = Cast<to=1>(r)  y = Add(x, f)"
    network = network_of(model("float[batch, n] x", body, zero=0, one=1), backend)
    for shape in (1, 3), (2, 5), (2, 0), (1, 3):
        np.testing.assert_array_equal(network.run({"x": np.ones(shape, "f")})["y"], np.ones(shape) + range(shape[1]))


STAYING_OPEN = {
    "places": ("positive = Greater(x, zero)  y = NonZero(positive)", {"zero": np.float32(0)}),
    "noise": ("y = RandomNormalLike<seed=1.0>(x)", {}),
    "SAME padding": (
        'a = Transpose<perm=[1, 2, 0]>(x)  b = Conv<strides=[2], auto_pad="SAME_UPPER">(a, w)'
        '  y = MaxPool<kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER">(b)',
        {"w": (2, 3, 3)},
    ),
    "softmax": ("y = Softmax<axis=0>(x)", {}),
    "greatest of each row": ("y = ReduceMax(x, axes)", {"axes": [2]}),
    "by definition": ("y = Shrink(x)", {}),
    "last of the greatest": ("y = ArgMax<axis=0, select_last_index=1>(x)", {}),
    "LSTM": ("y = LSTM<hidden_size=2>(x, w, r)", {"w": (1, 8, 3), "r": (1, 8, 2)}),
    "GRU": ("y = GRU<hidden_size=2>(x, w, r)", {"w": (1, 6, 3), "r": (1, 6, 2)}),
}


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize("name", STAYING_OPEN)
def test_from_the_third_length_on_nothing_is_compiled(name):
    body, weights = STAYING_OPEN[name]
    proto = model("float[n, 1, 3] x", body, **weights)
    network, reference, used = network_of(proto, "CpuAcc"), network_of(proto, "CpuRef"), []
    for length in 20, 23, 29, 2, 1, 640:
        inputs = {"x": np.sin(np.arange(3 * length, dtype="f")).reshape(length, 1, 3)}
        np.testing.assert_allclose(network.run(inputs)["y"], reference.run(inputs)["y"], rtol=1e-5, atol=1e-5)
        used.append([stage.workload for stage in network.stages])
    assert used[1:] == [used[1]] * 5


@pytest.mark.only_on("CpuAcc")
def test_an_empty_sequence_leaves_the_sizes_open():
    body, weights = STAYING_OPEN["LSTM"]
    network, used = network_of(model("float[n, 1, 3] x", body, **weights), "CpuAcc"), []
    for length in 20, 0, 23, 9, 40:
        assert len(network.run({"x": np.ones((length, 1, 3), "f")})["y"]) == length
        used.append([stage.workload for stage in network.stages])
    assert used[2:] == [used[2]] * 3


def test_shapes_that_depend_on_the_data(backend):
    """Each positive element is repeated as often as the greatest says."""
    body = """
        positive = Greater(x, zero)  places = NonZero(positive)  rows = Transpose(places)
        chosen = GatherND(x, rows)  count = Shape(chosen)
        greatest = ReduceMax(x)  shape = Concat<axis=0>(greatest, count)  y = Expand(chosen, shape)
    """
    graph = delegate.onnx.load(model("int64[4] x", body, outputs="y, count", zero=0))
    with pytest.raises(InputError, match="from node 1, NonZero 'places' on depend on the data"):
        _ = graph.nodes
    network = delegate.load(graph, [backend])
    for x, expected in ([1, -1, 2, 0], [[1, 2]] * 2), ([0, 0, 0, 1], [[1]]), ([2, 0, 1, 0], [[2, 1]] * 2):
        results = network.run({"x": x})
        assert (results["y"].tolist(), results["count"].tolist()) == (expected, [len(expected[0])])
    assert network.run({"x": [0, 0, 0, 0]})["y"].shape == (0, 0)


def test_bad_inputs_are_named_and_leave_the_network_usable():
    network = network_of(model("float[n, 2] x, float[m, 2] z", "y = Add(x, z)"), "CpuRef")
    x = np.ones((3, 2), "f")
    for inputs, message in [
        ({"x": x}, r"inputs are \['x', 'z'\], but \['x'\] were given"),
        ({"x": x, "z": x.T.copy()}, r"input 'z': float32\[m, 2\] was given float32\[2, 3\]"),
        ({"x": x, "z": x.astype("d")}, "was given float64"),
        ({"x": x, "z": x[:2]}, r"cannot run on x \[3, 2\], z \[2, 2\]: node 0, Add 'y'"),
    ]:
        with pytest.raises(ExecutionError, match=message):
            network.run(inputs)
    assert network.run({"x": x, "z": x})["y"].sum() == 12


def test_results_are_new_arrays():
    x = np.ones(2, "f")
    network = network_of(
        model("float[n] x", "y = Identity(x)  z = Identity(x)", outputs="x, y, z, w", w=(2,)), "CpuRef"
    )
    arrays = [x, *network.run({"x": x}).values(), *network.run({"x": x}).values()]
    assert not any(np.shares_memory(a, b) for position, a in enumerate(arrays) for b in arrays[:position])


@pytest.mark.parametrize(("otherwise", "expected"), [("Neg(x)", [-1, -2]), ("Concat<axis=0>(x, w)", [1, 2, 3])])
def test_branches(backend, otherwise, expected):
    body = f"y = If(c) <then_branch = t () => (a) {{ a = Add(x, w) }}, else_branch = e () => (a) {{ a = {otherwise} }}>"
    network = network_of(model("bool c, float[2] x", body, w=np.float32([3])), backend)
    assert [network.run({"c": c, "x": [1, 2]})["y"].tolist() for c in (True, False)] == [[4, 5], expected]
    assert ("If" in op_names(network)) == (backend != "GpuAcc" and len(expected) == 2)


def test_a_branch_need_be_valid_only_when_it_is_taken():
    body = "y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (a) { a = Add(x, w) }>"
    network = network_of(model("bool c, float[2] x", body, w=(3,)), "CpuRef")
    assert network.run({"c": True, "x": [1, 2]})["y"].tolist() == [-1, -2]
    with pytest.raises(ExecutionError, match="If 'y': node 0, Add 'a'"):
        network.run({"c": False, "x": [1, 2]})


LOOPS = {
    "until a condition fails": (
        "y",
        "b = Add(a, x)  s = ReduceSum<keepdims=0>(b)  more = Less(s, ten)",
        [[4, 8]],
        True,
    ),
    "with rows": (
        "y, rows",
        "b = Add(a, x)  more = Identity(go)  row = Neg(a)",
        [[6, 12], [[-i, -2 * i] for i in range(1, 6)]],
        True,
    ),
    "with rows until a condition fails": (
        "y, rows",
        "b = Add(a, x)  more = Less(i, one)  row = Identity(i)",
        [[3, 6], [0, 1]],
        False,
    ),
    "that grows": ("y", "b = Concat<axis=0>(a, x)  more = Less(i, one)", [[1, 2] * 3], False),
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops(backend, name):
    outputs, turn, expected, is_region = LOOPS[name]
    results = "more, b, row" if "rows" in outputs else "more, b"
    body = f"{outputs} = Loop(n, yes, x) <body = turn (i, go, a) => ({results}) {{ {turn} }}>"
    network = network_of(
        model("int64 n, float[2] x", body, outputs=outputs, yes=True, one=1, ten=np.float32(10)), backend
    )
    assert [x.tolist() for x in network.run({"n": 5, "x": [1, 2]}).values()] == expected
    assert ("While" in op_names(network)) == (is_region and backend != "GpuAcc")
    assert [x.tolist() for x in network.run({"n": 0, "x": [1, 2]}).values()] == [[1, 2], []][: len(expected)]


def test_a_loop_that_grows_within_a_branch():
    loop = "Loop(three, , x) <body = turn (i, go, a) => (go, b) { b = Concat<axis=0>(a, x) }>"
    body = f"y = If(c) <then_branch = t () => (a) {{ a = {loop} }}, else_branch = e () => (a) {{ a = Neg(x) }}>"
    network = network_of(model("bool c, float[1] x", body, three=3), "CpuRef")
    assert [network.run({"c": c, "x": [7]})["y"].tolist() for c in (True, False)] == [[7] * 4, [-7]]


@pytest.mark.only_on("GpuAcc")
def test_too_many_turns_to_unroll_go_to_a_later_backend(backend):
    body = "y = Scan(start, x) <num_scan_inputs = 1, body = turn (a, row) => (b) { b = Add(a, row) }>"
    graph = delegate.onnx.load(model("float[5000, 2] x", body, start=np.float32([0, 1])))
    assert delegate.load(graph, [backend, "CpuRef"]).run({"x": np.ones((5000, 2), "f")})["y"].tolist() == [5000, 5001]


NOISE = model(
    "float[20000] x",
    """
    normal = RandomNormalLike<mean=3.0, scale=2.0, seed=7.0>(x)
    uniform = RandomUniform<low=-1.0, high=3.0, shape=[20000], seed=7.0>()
    a = RandomUniformLike(x)  b = RandomUniformLike(x)
    """,
    outputs="normal, uniform, a, b",
)


def test_random_numbers(backend):
    network, x = network_of(NOISE, backend), np.zeros(20000, "f")
    first, second, elsewhere = network.run({"x": x}), network.run({"x": x}), run(NOISE, "CpuRef", x=x)
    np.testing.assert_allclose([first["normal"].mean(), first["normal"].std()], [3, 2], atol=0.05)
    np.testing.assert_allclose(np.quantile(first["uniform"], [0, 0.25, 0.5, 1]), [-1, 0, 1, 3], atol=0.05)
    for seeded in "normal", "uniform":
        np.testing.assert_allclose(first[seeded], elsewhere[seeded], atol=1e-5)
    unrelated = np.corrcoef([*first.values(), *second.values(), elsewhere["a"]])
    assert np.abs(unrelated - np.eye(9)).max() < 0.05


def test_classes_are_drawn_by_their_chances(backend):
    proto = model("float[1, 4] x", "y = Multinomial<sample_size=5000, seed=1.0>(x)")
    drawn = run(proto, backend, x=[[0, -np.inf, np.log(3), -np.inf]])["y"]
    np.testing.assert_allclose(np.bincount(drawn[0]) / 5000, [0.25, 0, 0.75], atol=0.03)
