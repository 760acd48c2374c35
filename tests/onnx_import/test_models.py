"""What the node suite leaves out: other layouts and opsets, whole models, and refusals."""

import numpy as np
import onnx
import onnx_op_list
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_text import model, run

import delegate
import delegate.onnx
from delegate import GraphError, InputError, Options, UnsupportedError, ops
from delegate.backend import create_backend
from delegate.runtime.passes import simplify
from delegate.testing import Tolerance, assert_matches

INFINITY, NAN = float("inf"), float("nan")


def classifier():
    body = """
        a = Conv<pads=[1, 1, 1, 1]>(x, w1)
        b = BatchNormalization(a, c, c, c, c)
        d = Relu(b)
        e = Conv<group=4, pads=[1, 1, 1, 1]>(d, w2, c)
        f = Add(d, e)
        g = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(f)
        h = Resize<mode="linear">(g, , twice)
        i = Concat<axis=1>(h, f)
        j = GlobalAveragePool(i)
        k = Flatten(j)
        y = Gemm<transB=1>(k, w3)
    """
    weights = {"w1": (4, 3, 3, 3), "w2": (4, 1, 3, 3), "w3": (5, 8), "c": (4,), "twice": np.float32([1, 1, 2, 2])}
    return model("float[batch, 3, 6, 8] x", body, **weights)


def attention():
    body = """
        n = LayerNormalization(x, scale, scale)
        extents = Shape<end=2>(n)
        split = Concat<axis=0>(extents, heads)
        projected = MatMul(n, w)
        r = Reshape(projected, split)
        q = Transpose<perm=[0, 2, 1, 3]>(r)
        k = Transpose<perm=[0, 2, 3, 1]>(r)
        scores = MatMul(q, k)
        shares = Softmax(scores)
        mixed = MatMul(shares, q)
        y = Gelu(mixed)
    """
    return model("float[batch, 5, 8] x", body, scale=(8,), w=(8, 8), heads=[2, -1])


MODELS = {
    "classifier": classifier(),
    "attention": attention(),
    "convolutions": model(
        "float[batch, 4, 9] x, float[batch, 2, 4, 5, 3] v",
        """
        a = Conv<group=2, dilations=[2], pads=[1, 3]>(x, grouped)
        b = Conv<group=4, strides=[2], auto_pad="SAME_LOWER">(x, multiplied)
        c = ConvTranspose<strides=[3], pads=[2, 1], output_padding=[1]>(x, backwards)
        d = Conv<strides=[1, 2, 1], pads=[1, 0, 0, 0, 1, 1]>(v, volume)
        """,
        outputs="a, b, c, d",
        grouped=(6, 2, 3),
        multiplied=(8, 1, 4),
        backwards=(4, 3, 4),
        volume=(3, 2, 2, 3, 2),
    ),
    "broadcast": model(
        "float[batch, 1, 3] a, float[4, 1] b, float c",
        "s = Sum(a, b, c, a)  m = Mean(s, b, c)  high = Max(c, a, b)  low = Min(b, c, a)",
        outputs="s, m, high, low",
    ),
    "attributes of old opsets": model(
        "float[batch, 3, 4] x",
        """
        a = Slice<starts=[1], ends=[9], axes=[2]>(x)
        b = Pad<pads=[0, 1, 0, 0, 0, 2], value=0.5>(a)
        c = Clip<min=-0.25, max=0.75>(b)
        d = Unsqueeze<axes=[0]>(c)
        e, f = Split<axis=2, split=[1, 3]>(d)
        g = ReduceSum<axes=[1]>(f)
        y = Squeeze<axes=[0]>(g)
        """,
        opset=9,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_against_the_reference_evaluator(name, backend):
    graph, rng = delegate.onnx.load(MODELS[name], {"batch": 2}), np.random.default_rng(1)
    feed = {key: rng.uniform(-1, 1, x.shape).astype(np.float32) for key, x in graph.inputs.items()}
    results = delegate.load(graph, [backend]).run(feed)
    for actual, expected in zip(results.values(), ReferenceEvaluator(MODELS[name]).run(None, feed), strict=True):
        assert_matches(actual, expected.astype(np.float32), Tolerance(1e-5, 1e-5))


def test_only_the_transposition_of_the_input_is_left():
    graph = simplify(delegate.onnx.load(classifier(), {"batch": 1}), create_backend("CpuRef", Options()))
    assert [node.inputs[0].name for node in graph.nodes if isinstance(node.op, ops.Transpose)] == ["x"]


def test_where_onnx_and_tflite_define_an_op_differently(backend):
    body = "high = Max(x, z, z)  peak = ReduceMax<axes=[1], keepdims=0>(z)  rows = Softmax<axis=0>(c)"
    proto = model("float[2, 2] x, float[2, 2] z, float[2, 2] c", body, opset=12, outputs="high, peak, rows")
    results = run(proto, backend, x=[[NAN, 1], [0, 5]], z=[[-INFINITY, -INFINITY], [2, 3]], c=[[7, 7], [7, 7]])
    np.testing.assert_equal(results, {"high": [[NAN, 1], [2, 5]], "peak": [-INFINITY, 3], "rows": [[0.25] * 2] * 2})


def test_negative_indices_count_from_the_end_and_others_are_checked(backend):
    proto = model("int32[2, 3] x, int64[2, 1] i", "y = GatherND<batch_dims=1>(x, i)")
    assert run(proto, backend, x=[[1, 2, 3], [4, 5, 6]], i=[[-1], [0]])["y"].tolist() == [3, 4]
    with pytest.raises(delegate.ExecutionError, match="out of range"):
        run(proto, backend, x=[[1, 2, 3], [4, 5, 6]], i=[[-4], [0]])


def test_local_functions_and_external_data(tmp_path):
    proto = model("float[2] x", "y = other.Shifted(x, w)", w=np.float32([1, 2]))
    function = '<domain: "other", opset_import: ["": 21]> Shifted (a, b) => (c) { c = Add(a, b) }'
    proto.functions.append(onnx.parser.parse_function(function))
    onnx.save(proto, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    assert run(path, "CpuRef", x=[10, 20])["y"].tolist() == [11, 22]
    with pytest.raises(InputError, match=r"'w'.*by its path"):
        delegate.onnx.load(onnx.load(path, load_external_data=False))
    (tmp_path / "weights").unlink()
    with pytest.raises(InputError, match=r"m\.onnx"):
        delegate.onnx.load(path)


@pytest.mark.parametrize(
    ("body", "opset", "error", "message"),
    [
        ("y = Relu(x)", 99, UnsupportedError, "Relu 'y'.*not 99"),
        ("y = Gelu(x)", 13, GraphError, "Gelu 'y'.*13"),
        ("y = Add<broadcast=1>(x, x)", 6, UnsupportedError, "Add 'y': the attribute 'broadcast'"),
        ("y = Relu<slope=1>(x)", 21, GraphError, "Relu 'y'.*slope"),
        ('y = Gelu<approximate="fast">(x)', 21, UnsupportedError, "Gelu 'y': approximate = 'fast'"),
        ("y = Cast<to=8>(x)", 21, UnsupportedError, "Cast 'y': the type STRING"),
        (
            "y, z = SimplifiedLayerNormalization(x, x)",
            21,
            UnsupportedError,
            "SimplifiedLayerNormalization 'y': output 1",
        ),
        ("y = MaxPool<kernel_shape=[1, 1]>(x)", 21, GraphError, "MaxPool 'y': the window needs"),
        ("y = Add(x, i)", 21, GraphError, "Add 'y'.*same element type"),
        ("y = Add(x, later)", 21, GraphError, "Add 'y': nothing before it produces 'later'"),
        ("y = Slice<starts=[0, 0], ends=[1]>(x)", 9, GraphError, "Slice 'y': it is not valid"),
    ],
)
def test_a_refusal_names_the_node(body, opset, error, message):
    with pytest.raises(error, match=f"^node 0, {message}"):
        delegate.onnx.load(model("float[1, 2, 2] x, int64[1] i, float[2, 1, 1] w", body, opset))


def test_a_refusal_lists_every_unsupported_op():
    body = """
        a = Det(x)  b = other.Relu(x)
        y = If(c) <then_branch = t () => (p) { p = Det(a) }, else_branch = e () => (q) { q = Bernoulli(b) }>
    """
    with pytest.raises(UnsupportedError, match=r"Det \(2\), other.Relu \(1\), Bernoulli \(1\); .* node 0, Det 'a'"):
        delegate.onnx.load(model("float[n, n] x, bool c", body))


@pytest.mark.parametrize("of_model", ['"": 21, "other": 1', '"": 11, "other": 1', '"other": 1'])
def test_a_function_has_defaults_and_an_opset_of_its_own(of_model):
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: [{of_model}]>
        g (float[1, 2, 1] x) => (y, z, s, t) {{ y, s = other.F(x)  z, t = other.F<slope=0.25>(x) }}
        <domain: "other", opset_import: ["": 16]>
        F <slope: float = 0.5> (a) => (b, c) {{ b = LeakyRelu<alpha: float = @slope>(a)  c = Softmax(a) }}
    """)
    results = {name: x.ravel().tolist() for name, x in run(proto, "CpuRef", x=[[[-1], [2]]]).items()}
    assert results == {"y": [-0.5, 2], "z": [-0.25, 2], "s": [1, 1], "t": [1, 1]}


def test_a_function_that_calls_itself_is_refused():
    proto = model("float[2] x", "y = other.F(x)")
    proto.functions.append(onnx.parser.parse_function('<domain: "other"> F (a) => (b) { b = other.F(a) }'))
    with pytest.raises(GraphError, match="calls itself"):
        delegate.onnx.load(proto)


def test_nearest_resize_divides_by_a_float32_scale(backend):
    """So it lands where ONNX Runtime does: 3 / (1 / 3) gives 9, but 1 / (2 / 14) falls short of 7."""
    resize = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
    body = f"y = {resize}(x, , third)  w = {resize}(z, , , size)"
    proto = model("float[12] x, float[14] z", body, outputs="y, w", third=np.float32([1 / 3]), size=[2])
    results = run(proto, backend, x=range(12), z=range(14))
    assert results["y"].tolist() == [0, 3, 6, 9]
    assert results["w"].tolist() == [0, 6]


@pytest.mark.parametrize("extent", ["2", "n"])
def test_an_initialiser_that_is_fed_is_replaced(extent):
    proto = model(f"float[{extent}] x, float[2] w", "v = Neg(w)  y = Add(x, v)", w=np.float32([1, 2]))
    network = delegate.load(delegate.onnx.load(proto), "CpuRef")
    feeds = {}, {"w": [5, 6]}, {}
    assert [network.run({"x": [10, 10], **fed})["y"].tolist() for fed in feeds] == [[9, 8], [5, 4], [9, 8]]


def test_formulas_of_integers_and_of_extremes(backend):
    body = "norm = ReduceL2(i)  log = ReduceLogSumExp(i)  swish = HardSwish(x)  a = Asinh(x)  b = Log1p(x)"
    proto = model("int64[2] i, float[2] x", body, opset=29, outputs="norm, log, swish, a, b")
    results = run(proto, backend, i=[3, 4], x=(x := [2.0**126, 1e-30]))
    assert (results["norm"].tolist(), results["log"].tolist(), results["swish"][0]) == ([5], [4], 2.0**126)
    np.testing.assert_allclose([results["a"], results["b"]], [np.arcsinh(x), np.log1p(x)], rtol=1e-6)


def test_an_average_counts_the_padding_but_not_the_overhang(backend):
    body = "y = AveragePool<kernel_shape=[3], pads=[1, 1], strides=[2], ceil_mode=1, count_include_pad=1>(x)"
    assert run(model("float[1, 1, 4] x", body), backend, x=[[[3, 6, 9, 12]]])["y"].tolist() == [[[3, 9, 6]]]


@pytest.mark.parametrize("shapes", [{}, {"x": (2, 3)}, {"x": (2, 3), "z": (4, 1)}])
def test_dimensions_named_by_a_question_mark_are_independent(shapes):
    proto = model('float["?", "?"] x, float["?", 1] z', "y = Size(x)  w = Size(z)", outputs="y, w")
    network = delegate.load(delegate.onnx.load(proto, shapes=shapes), "CpuRef")
    assert network.run({"x": np.ones((2, 3), "f"), "z": np.ones((4, 1), "f")}) == {"y": 6, "w": 4}


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ({"dimensions": {"n": 3}, "shapes": {"z": (4, 3)}}, (4, 3)),
        ({"shapes": {"z": (5, 2)}}, (5, 2)),
        ({}, r"no fixed outputs: input 'x' is float32\[n\]; `dimensions` or `shapes`"),
        ({"dimensions": {"n": 3}}, r"input 'z' is float32\[\?, 3\]"),
        ({"dimensions": {"m": 3}}, "no dimension 'm'; did you mean 'n'"),
        ({"dimensions": {"n": 3}, "shapes": {"z": (4, 2)}}, r"\[4, 2\] does not fit"),
    ],
)
def test_open_dimensions(arguments, outcome):
    proto = model("float[n] x, float[?, n] z", "y = Add(x, z)")
    if isinstance(outcome, tuple):
        assert delegate.onnx.load(proto, **arguments).outputs["y"].shape == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            _ = delegate.onnx.load(proto, **arguments).outputs


@pytest.mark.parametrize(
    "content", [None, b"", b"TFL3 and so on", classifier().SerializeToString()[:300]], ids=range(4)
)
def test_a_bad_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.onnx: "):
        delegate.onnx.load(tmp_path / "bad.onnx")


def test_the_manual_lists_every_op():
    assert onnx_op_list.PAGE.read_text(encoding="utf-8") == onnx_op_list.current_page(), "run `make tables`"
