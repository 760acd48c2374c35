"""Normalisations are found however they are spelled, and what only looks like one keeps its result."""

import numpy as np
import pytest
from formulas import Formula, from_onnx, op_names

from delegate import Quantization, ops

EPSILON = 0.25  # large enough that a wrong one shows
SHAPES = [(2, 3, 8), (1, 1, 8), (4, 4, 4), (8,)]
FOUND = {"RmsNormalization", "LayerNormalization", "Softmax"}


def rsqrt(x):
    return x.then(ops.Rsqrt())


def sqrt(x):
    return x.then(ops.Sqrt())


def per_row(statistic, x):
    return statistic.reshape(*x.shape[:-1], 1)


def variance(x):
    return x.then(ops.SquaredDifference(), x.mean()).mean()


def flax_variance(x):
    return ((x * x).mean() - x.mean().then(ops.Square())).then(ops.Maximum(), 0.0)


def litert_torch_layer(x):
    mean = x.mean(keep_dims=False)
    root = rsqrt(x.then(ops.SquaredDifference(), per_row(mean, x)).mean(keep_dims=False) + EPSILON)
    return x * per_row(root, x) + per_row(0 - root * mean, x)


def onnx_layer(x):
    centered = x - x.mean()
    return centered / sqrt((centered**2).mean() + EPSILON)


def folded(shift):
    """TensorFlow multiplies x and its mean by the same factor."""

    def spelling(x, gain=None, bias=None):
        factor = rsqrt(variance(x) + EPSILON)
        factor = factor if gain is None else factor * gain
        return shift(x * factor, x.mean(), factor, bias)

    return spelling


def spelled_softmax(x, floor=lambda top: top, axis=-1):
    powers = (x - floor(x.reduce(ops.ReduceMax, axis))).then(ops.Exp())
    return powers / powers.reduce(ops.Sum, axis)


PLAIN = {
    "RmsNormalization": {
        "litert-torch": lambda x: x * rsqrt(per_row((x * x).mean(keep_dims=False) + EPSILON, x)),
        "swapped": lambda x: rsqrt(EPSILON + x.then(ops.Square()).mean()) * x,
        "division": lambda x: x / sqrt((x**2).mean() + EPSILON),
        "reciprocal": lambda x: x * (1 / sqrt((x**2).mean() + EPSILON)),
        "power": lambda x: x * ((x**2).mean() + EPSILON) ** -0.5,
        "sum times": lambda x: x * rsqrt((x * x).reduce(ops.Sum) * (1 / x.shape[-1]) + EPSILON),
        "sum over": lambda x: x * rsqrt((x * x).reduce(ops.Sum) / x.shape[-1] + EPSILON),
    },
    "LayerNormalization": {
        "litert-torch": litert_torch_layer,
        "onnx": onnx_layer,
        "centred twice": lambda x: (x - x.mean()) * rsqrt((x - x.mean()).then(ops.Square()).mean() + EPSILON),
        "squared difference": lambda x: (x - x.mean()) * rsqrt(variance(x) + EPSILON),
        "flax": lambda x: (x - x.mean()) * rsqrt(flax_variance(x) + EPSILON),
        "relu": lambda x: (x - x.mean()) * rsqrt(((x * x).mean() - x.mean() ** 2).then(ops.Clamp(0)) + EPSILON),
        "subtracted": folded(lambda scaled, mean, factor, _: scaled - mean * factor),
        "negated product": folded(lambda scaled, mean, factor, _: -(factor * mean) + scaled),
        "negated mean": folded(lambda scaled, mean, factor, _: scaled + -mean * factor),
    },
    "Softmax": {
        "plain": spelled_softmax,
        "jax": lambda x: spelled_softmax(x, lambda top: top.then(ops.Maximum(), -np.inf)),
    },
}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("op", "name"), [(op, name) for op, names in PLAIN.items() for name in names])
def test_spellings(op, name, shape):
    f = Formula(finite=True)
    assert op_names(f.rewritten(PLAIN[op][name](f.normal(*shape)))) == [op]


AFFINE = {
    "keras 2": folded(lambda scaled, mean, factor, bias: scaled + (bias - mean * factor)),
    "keras 3": folded(lambda scaled, mean, factor, bias: scaled + (-mean * factor + bias)),
    "flax": lambda x, gain, bias: (x - x.mean()) * (rsqrt(flax_variance(x) + EPSILON) * gain) + bias,
    "litert-torch": lambda x, gain, bias: bias + gain * litert_torch_layer(x.reshape(1, -1, 4)).reshape(*x.shape),
}


@pytest.mark.parametrize("gain_shape", [(4,), (4, 1), ()], ids=str)
@pytest.mark.parametrize("name", AFFINE)
def test_a_gain_and_a_bias_become_nodes_of_their_own(name, gain_shape):
    f = Formula(finite=True)
    y = AFFINE[name](f.normal(2, 4, 4), f.normal(*gain_shape), f.normal(4))
    assert op_names(f.rewritten(y)) == ["LayerNormalization", "Mul", "Add"]


def test_flax_folds_the_gain_of_an_rms_normalization(backend):
    f = Formula()
    x = f.normal(3, 8)
    y = x * (rsqrt((x * x).mean() + EPSILON) * f.normal(8))
    assert op_names(f.rewritten(y, backend=backend)) == ["RmsNormalization", "Mul"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = LayerNormalization(x, g, g)", ["LayerNormalization", "Mul", "Add"]),
        ("y = RMSNormalization(x, g)", ["RmsNormalization", "Mul"]),
        (
            """two = Constant<value_float=2.0>()  tiny = Constant<value_float=0.25>()
            last = Constant<value_ints=[-1]>()  same = Cast<to=1>(x)
            a = Pow(same, two)  b = ReduceMean(a, last)  c = Add(b, tiny)  d = Sqrt(c)  e = Reciprocal(d)
            y = Mul(same, e)""",
            ["RmsNormalization"],
        ),
    ],
)
def test_onnx(body, expected):
    assert [name for name in op_names(from_onnx({"x": (2, 3, 8), "g": (8,)}, body)) if name != "Cast"] == expected


def test_a_statistic_that_is_also_an_output_is_still_computed():
    f = Formula()
    x = f.normal(3, 8)
    root = rsqrt((x * x).mean() + EPSILON)
    assert "RmsNormalization" in op_names(f.rewritten(x * root, root))


RELU = ops.Activation.RELU
NEAR_MISSES = {
    "another axis": lambda x, _: x * rsqrt((x * x).mean(1) + EPSILON),
    "another axis, put in the last one's place": lambda x, _: x * rsqrt(per_row((x * x).mean(1), x) + EPSILON),
    "two axes": lambda x, _: x * rsqrt((x * x).then(ops.Mean((1, 2), True)) + EPSILON),
    "statistic along the columns": lambda x, _: x * rsqrt((x * x).mean(keep_dims=False) + EPSILON),
    "statistic transposed": lambda x, _: x * rsqrt((x * x).mean().transpose(1, 0, 2) + EPSILON),
    "another's squares": lambda x, other: x * rsqrt((other * other).mean() + EPSILON),
    "no square": lambda x, other: x * rsqrt((x * other).mean() + 100),
    "fourth power": lambda x, _: x * rsqrt((x**4).mean() + EPSILON),
    "sum": lambda x, _: x * rsqrt((x * x).reduce(ops.Sum) + EPSILON),
    "unbiased": lambda x, _: x * rsqrt((x * x).reduce(ops.Sum) / 3 + EPSILON),
    "epsilon outside": lambda x, _: x / (sqrt((x * x).mean()) + EPSILON),
    "epsilon by row": lambda x, _: x * rsqrt((x * x).mean() + np.arange(4.0).reshape(4, 1)),
    "times the root": lambda x, _: x * sqrt((x * x).mean() + EPSILON),
    "over the inverse": lambda x, _: x / rsqrt((x * x).mean() + EPSILON),
    "the root over x": lambda x, _: sqrt((x * x).mean() + EPSILON) / x,
    "twice the reciprocal": lambda x, _: x * (2 / sqrt((x * x).mean() + EPSILON)),
    "activation at the end": lambda x, _: x.then(ops.Mul(RELU), rsqrt((x * x).mean() + EPSILON)),
    "activation within": lambda x, _: x * rsqrt(x.then(ops.Mul(ops.Activation.RELU6), x).mean() + EPSILON),
    "epsilon that broadcasts": lambda x, _: x * rsqrt((x * x).mean() + np.full((2, 1, 1, 1), EPSILON)),
    "gain that broadcasts": lambda x, _: x * (rsqrt((x * x).mean() + EPSILON) * np.ones((2, 1, 1, 1))),
    "not centred": lambda x, _: x * rsqrt(variance(x) + EPSILON),
    "another's mean": lambda x, other: (x - other.mean()) * rsqrt(variance(x) + EPSILON),
    "mean less x": lambda x, _: (x.mean() - x) * rsqrt(variance(x) + EPSILON),
    "variance with a floor": lambda x, _: (x - x.mean()) * rsqrt(flax_variance(x).then(ops.Maximum(), 1.0) + EPSILON),
    "mean added": lambda x, _: folded(lambda scaled, mean, factor, _: scaled + mean * factor)(x),
    "mean negated twice": lambda x, _: folded(lambda scaled, mean, factor, _: scaled - -mean * factor)(x),
    "shift less scaled": lambda x, _: folded(lambda scaled, mean, factor, _: mean * factor - scaled)(x),
    "another factor": lambda x, other: folded(lambda scaled, mean, _, __: scaled - mean * other.mean())(x),
    "shift reshaped": lambda x, other: folded(lambda scaled, mean, f, _: scaled - (mean * f).reshape(4, 1, 4))(x),
    "softmax along another axis": lambda x, _: spelled_softmax(x, axis=1),
    "softmax with a floor": lambda x, _: spelled_softmax(x, lambda top: top.then(ops.Maximum(), 200.0)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    """All extents are equal, so that shapes alone tell nothing."""
    f = Formula()
    assert FOUND.isdisjoint(op_names(f.rewritten(NEAR_MISSES[name](f.normal(4, 4, 4), f.normal(4, 4, 4)))))


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (3, 1)], ids=str)
@pytest.mark.parametrize("spelling", [litert_torch_layer, onnx_layer, PLAIN["RmsNormalization"]["division"]])
def test_empty_tensors_and_rows_of_one_are_left(spelling, shape):
    f = Formula()
    assert FOUND.isdisjoint(op_names(f.rewritten(spelling(f.normal(*shape)))))


def test_other_types_are_left():
    f = Formula()
    steps, wide = f.given(np.int8([[10, 20, 30]]), Quantization(0.1)), f.normal(2, 3).then(ops.Cast("float64"))
    results = [x * rsqrt((x * x).mean() + x.mean() * x.mean()) for x in (steps, wide)]
    assert FOUND.isdisjoint(op_names(f.rewritten(*results)))
