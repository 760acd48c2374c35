"""Attention is found however it is spelled, and what only looks like it keeps its result."""

import sys

import numpy as np
import pytest
from formulas import Formula, from_onnx, op_names

from delegate import Options, Quantization, ops
from delegate.backend import Support
from delegate.lowering import lower, optional
from delegate.runtime.passes import simplify
from delegate.runtime.passes.attention import find_attention
from delegate.runtime.passes.normalization import find_normalizations
from delegate_backends.cpuref import CpuRef

LOWEST = float(np.finfo(np.float32).min)
SIZES = {"distinct": (2, 3, 5, 7, 8, 6), "equal": (4, 4, 4, 4, 4, 4), "ones": (1, 1, 1, 3, 1, 1)}
"""The batch, heads, queries, keys, and the lengths of a key and of a value."""
in_both_arithmetics = pytest.mark.parametrize("finite", [False, True], ids=["plain", "finite"])


class Operands(Formula):
    def __init__(self, sizes="distinct", finite=False):
        super().__init__(finite)
        batch, heads, rows, length, depth, width = SIZES[sizes]
        self.q = self.normal(batch, heads, rows, depth)
        self.k = self.normal(batch, heads, length, depth)
        self.v = self.normal(batch, heads, length, width)
        self.bias = self.normal(heads, rows, length)
        self.causal = self.given(np.tri(rows, length, 1, bool))
        self.seen = self.given(visible(self.rng, batch, 1, rows, length))

    def scores(self):
        return self.q @ self.k.t


def visible(rng, *shape):
    """Its last row hides all keys."""
    mask = rng.random(shape) < 0.6
    mask[..., 0] = True
    mask.reshape(-1, shape[-1])[-1] = False
    return mask


def attention_in(graph):
    (node,) = (node for node in graph.nodes if isinstance(node.op, ops.Attention))
    assert {"BatchMatMul", "Softmax"}.isdisjoint(op_names(graph))
    return node


def tanh(x):
    return x.then(ops.Tanh())


def flattened(x):
    return x.reshape(-1, *x.shape[-2:])


def litert_torch(f):
    scores = (flattened(f.q * 0.6) @ flattened((f.k * 0.6).t)).reshape(*f.q.shape[:-1], -1)
    return flattened((scores + f.causal.where(0.0, -np.inf)).softmax()) @ flattened(f.v)


def einsums(f):
    """JAX and Keras keep the heads after the positions, and the second product has the values first."""
    q, k, v = (x.transpose(0, 2, 1, 3).then(ops.Neg()) for x in (f.q, f.k, f.v))
    scores = (k.transpose(0, 2, 1, 3) @ (q / 3).transpose(0, 2, 3, 1)).t
    scores = f.seen.broadcast(*scores.shape).where(scores, np.full(scores.shape, LOWEST))
    powers = (scores - scores.reduce(ops.ReduceMax)).then(ops.Exp())
    return (v.transpose(0, 2, 3, 1) @ (powers / powers.reduce(ops.Sum)).t).transpose(0, 3, 1, 2)


def keras_mask(f, number=-1e9):
    return (1 - f.seen.float()) * number


PRODUCTS = {
    "bare": lambda f: f.scores().softmax() @ f.v,
    "litert-torch": litert_torch,
    "einsums": einsums,
    "transposing products": lambda f: (
        f.q.t.then(ops.BatchMatMul(True, True), f.k).softmax().t.then(ops.BatchMatMul(True, True), f.v.t)
    ),
    "keys first": lambda f: f.v.t @ (f.k @ f.q.t + f.bias.t).softmax(-2),
    "values first": lambda f: f.v.then(ops.BatchMatMul(True, True), f.scores().softmax()),
    "softmax of a matrix": lambda f: (
        f.scores().reshape(-1, f.k.shape[2]).softmax().reshape(*f.q.shape[:3], -1).float() @ f.v
    ),
    "keys for all heads": lambda f: (f.q @ f.normal(*f.k.shape[2:]).t).softmax() @ f.normal(*f.v.shape[2:]),
    "queries for all heads": lambda f: (f.normal(*f.q.shape[2:]) @ f.k.t).softmax() @ f.v,
    "values of a greater rank": lambda f: f.scores().softmax() @ f.v.reshape(1, *f.v.shape),
    "one tensor for all three": lambda f: (f.k @ f.k.t).softmax() @ f.k,
}
WEIGHTS = {
    "scaled scores": lambda f: (0.3 * f.scores()).softmax(),
    "divided scores": lambda f: (f.scores() / -3).softmax(),
    "scaled keys": lambda f: (f.q @ (f.k.t / 3)).softmax(),
    "beta": lambda f: f.scores().softmax(beta=0.3),
    "soft cap": lambda f: (tanh(f.scores() * 0.5 * 0.4) * 2.5 + f.bias).softmax(),
    "soft cap of scaled keys": lambda f: tanh(f.q @ (f.k * 0.3).t).softmax(beta=2),
    "negative soft cap": lambda f: (tanh(f.scores() / 2) * -2).softmax(),
    "mask first": lambda f: (f.seen.where(0.0, LOWEST) + f.scores()).softmax(),
    "mask of -inf": lambda f: (f.scores() + f.seen.where(0.0, -np.inf)).softmax(),
    "mask subtracted": lambda f: (f.scores() - keras_mask(f, 1e30)).softmax(),
    "constant mask": lambda f: (f.scores() + f.rng.normal(size=f.bias.shape[1:])).softmax(),
    "mask along the queries": lambda f: (f.scores() + f.normal(f.q.shape[2], 1)).softmax(),
    "mask times ones": lambda f: (f.scores() + f.seen.where(0.0, -np.inf) * np.ones(f.bias.shape)).softmax(),
    "boolean": lambda f: f.seen.where(f.scores(), -np.inf).softmax(),
    "masked_fill": lambda f: (~f.seen).where(-1e4, f.scores()).softmax(),
    "filled with zero": lambda f: f.seen.where(f.scores(), 0.0).softmax(),
    "two boolean": lambda f: f.causal.where(f.seen.where(f.scores(), LOWEST), LOWEST).softmax(),
    "gpt-2": lambda f: (f.causal.where(f.scores() / 3, LOWEST) + keras_mask(f, LOWEST)).softmax(),
    "bias and masks": lambda f: (f.scores() + f.bias + keras_mask(f, LOWEST) + f.causal.where(0.0, LOWEST)).softmax(),
    "scaled after a bias": lambda f: ((f.scores() + f.bias) * 0.3 + keras_mask(f)).softmax(),
    "scaled after -inf": lambda f: ((f.scores() + f.seen.where(f.causal.where(0.0, LOWEST), -np.inf)) / 4).softmax(),
    "scaled after a fill": lambda f: (f.seen.where(f.scores(), -np.inf) / 3).softmax(),
    "beta after a fill": lambda f: f.seen.where(f.scores(), -2.0).softmax(beta=0.5),
}
SPELLINGS = PRODUCTS | {name: lambda f, weights=weights: weights(f) @ f.v for name, weights in WEIGHTS.items()}


@in_both_arithmetics
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name, sizes, finite):
    f = Operands(sizes, finite)
    assert not attention_in(f.rewritten(SPELLINGS[name](f))).op.zero_hidden_rows


@pytest.mark.parametrize("name", ["litert-torch", "einsums", "gpt-2", "scaled after a bias"])
def test_backends_run_what_is_found(backend, name):
    f = Operands(finite=True)
    assert attention_in(f.rewritten(SPELLINGS[name](f), backend=backend))


def test_a_bias_that_is_a_product_too():
    f = Operands()
    relative = f.q @ f.normal(8, 7)
    graph = f.rewritten(((f.scores() + relative) / 3).softmax() @ f.v)
    assert op_names(graph) == ["BatchMatMul", "Mul", "Attention"]


def test_biases_along_parts_of_the_axes():
    """As in Segment Anything, whose keys are an image with a bias for its rows and one for its columns."""
    f = Formula()
    scores = (f.normal(2, 6, 4) @ f.normal(2, 4, 6)).reshape(2, 2, 3, 2, 3)
    scores = scores + f.normal(2, 2, 3, 2, 1) + f.normal(2, 2, 3, 1, 3)
    assert attention_in(f.rewritten(scores.reshape(2, 6, 6).softmax() @ f.normal(2, 6, 4)))


def guarded(guard):
    def weights(f):
        scores = f.scores() + f.seen.where(0.0, -np.inf)
        return guard(scores.then(ops.Equal(), -np.inf), scores.softmax())

    return weights


HIDDEN_ROWS = {
    "pytorch": guarded(lambda hidden, w: hidden.reduce(ops.ReduceAll).where(0.0, w)),
    "pytorch, decomposed": guarded(
        lambda hidden, w: (
            (~(~hidden).reduce(ops.ReduceAny, -1, False).reshape(*w.shape[:-1], 1))
            .broadcast(*w.shape)
            .where(np.zeros(w.shape), w)
        )
    ),
    "any is seen": guarded(lambda hidden, w: (~hidden).reduce(ops.ReduceAny).where(w, 0.0)),
    "onnx": guarded(lambda _, w: w.then(ops.NotEqual(), w).where(0.0, w)),
    "conformer": lambda f: f.seen.where(0.0, f.seen.where(LOWEST, f.scores()).softmax()),
    "keras": lambda f: f.seen.where(f.scores(), -1e9).softmax() * f.seen.float(),
    "keras, added": lambda f: f.seen.float() * (f.scores() + keras_mask(f)).softmax(),
}


@in_both_arithmetics
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", HIDDEN_ROWS)
def test_hidden_rows_that_give_zeros(name, sizes, finite):
    f = Operands(sizes, finite)
    assert attention_in(f.rewritten(HIDDEN_ROWS[name](f) @ f.v)).op.zero_hidden_rows


def with_group_axis(x, axis=2):
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


REPEATS = {
    "broadcast": lambda x: with_group_axis(x).broadcast(2, 2, 3, 7, 8),
    "tile": lambda x: with_group_axis(x, 1).broadcast(2, 3, 2, 7, 8),
    "times ones": lambda x: with_group_axis(x) * np.ones((3, 1, 1)),
    "stack": lambda x: x.formula.apply(ops.Concatenate(2), *[with_group_axis(x)] * 3),
    "concatenate": lambda x: x.then(ops.Concatenate(1), x, x),
    "gather": lambda x: x.then(ops.Gather(-3), np.int32([0, 0, 0, 1, 1, 1])),
}


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("name", REPEATS)
def test_grouped_heads_read_the_cache_where_it_lies(name, rows):
    f = Formula(finite=True)
    k, v = (REPEATS[name](f.normal(2, 7, 2, 8).transpose(0, 2, 1, 3)).reshape(2, 6, 7, 8) for _ in range(2))
    graph = f.rewritten((f.normal(2, 6, rows, 8) @ (k * 0.3).t + f.normal(rows, 7)).softmax() @ v)
    assert attention_in(graph).inputs[0].shape[-2] == max(rows, 3)
    program = lower(graph, keep=[optional.Attention])
    (attention,) = (x for x in program.primitives if isinstance(x, optional.Attention))
    assert (attention.keys.storage, attention.values.storage) == program.inputs[:2]


@pytest.mark.parametrize("for_values", ["tile", "concatenate", "gather"])
def test_keys_and_values_that_are_grouped_differently(for_values):
    f = Formula()
    k, v = (REPEATS[name](f.normal(2, 2, 7, 8)).reshape(2, 6, 7, 8) for name in ("broadcast", for_values))
    assert attention_in(f.rewritten((f.normal(2, 6, 5, 8) @ k.t).softmax() @ v))


@pytest.mark.parametrize("indices", [[0, 1, 0, 1, 1, 0], [1, 1, 1, 0, 0, 0], [0]], ids=str)
def test_a_gather_that_does_more_than_repeat_stays(indices):
    f = Formula()
    k = f.normal(2, 7, 8).then(ops.Gather(), np.int32(indices))
    assert op_names(f.rewritten((f.normal(6, 5, 8) @ k.t).softmax() @ k)) == ["Gather", "Attention"]


@pytest.mark.parametrize("rows", [1, 5])
def test_layers_share_the_range_of_a_mask_that_is_repeated_for_groups_of_queries(rows):
    f = Formula(finite=True)
    x, mask = f.normal(1, 2, 3 * rows, 8), f.given(np.tri(rows, 70, 1, bool)[None, None]).where(0.0, LOWEST)
    for _ in range(3):
        scores = x.then(ops.BatchMatMul(transpose_b=True), f.normal(1, 2, 70, 8))
        weights = (scores + mask.then(ops.Concatenate(2), mask, mask)).softmax()
        x = weights.then(ops.BatchMatMul(transpose_b=True), f.normal(1, 2, 8, 70))
    graph = f.rewritten(x)
    assert op_names(graph) == ["Select", *["Attention"] * 3]
    layers = [x for x in lower(graph, keep=[optional.Attention]).primitives if isinstance(x, optional.Attention)]
    assert len({(x.start.storage, x.stop.storage) for x in layers}) == 1


def test_the_longest_axis_that_shares_keys_counts_the_queries():
    f = Formula()
    scores = (f.normal(2, 15, 8) @ f.normal(2, 8, 7)).reshape(2, 5, 3, 7) + f.normal(5, 1, 7)
    graph = f.rewritten(scores.softmax().reshape(2, 15, 7) @ f.normal(2, 7, 8))
    assert attention_in(graph).inputs[0].shape == (2, 3, 5, 8)


@pytest.mark.parametrize(
    "body",
    [
        """kt = Transpose<perm=[0, 1, 3, 2]>(k)  a = MatMul(q, kt)  root = Constant<value_float=2.5>()  b = Div(a, root)
        c = Add(b, mask)  d = Softmax(c)  e = Cast<to=1>(d)  w = Dropout(e)  y = MatMul(w, v)""",
        """flat = Constant<value_ints=[6, 7, 8]>()  back = Constant<value_ints=[2, 3, 8, 7]>()
        root = Constant<value_float=0.6>()  zero = Constant<value_float=0.0>()
        a = Reshape(k, flat)  b = Transpose<perm=[0, 2, 1]>(a)  c = Reshape(b, back)  d = Mul(c, root)  e = Mul(q, root)
        g = MatMul(e, d)  h = Add(g, mask)  i = Softmax(h)  j = IsNaN(i)  w = Where(j, zero, i)  y = MatMul(w, v)""",
    ],
    ids=["eager", "sdpa"],
)
def test_onnx(body):
    assert attention_in(
        from_onnx({"q": (2, 3, 5, 8), "k": (2, 3, 7, 8), "v": (2, 3, 7, 4), "mask": (2, 1, 5, 7)}, body)
    )


NEAR_MISSES = {
    "no softmax": lambda f: tanh(f.scores()),
    "two softmaxes": lambda f: f.scores().softmax().softmax(),
    "softmax along the queries": lambda f: f.scores().softmax(-2),
    "softmax along the heads": lambda f: f.scores().softmax(1),
    "keys that are the heads": lambda f: f.scores().transpose(0, 3, 2, 1).softmax(),
    "softmax of all scores": lambda f: f.scores().reshape(4, 4, 16).softmax().reshape(4, 4, 4, 4),
    "softmax of half a row": lambda f: f.scores().reshape(-1, 2).softmax().reshape(4, 4, 4, 4),
    "weights transposed": lambda f: f.scores().softmax().t,
    "activation": lambda f: f.scores().then(ops.Add(ops.Activation.RELU), f.bias).softmax(),
    "mask that broadcasts the scores": lambda f: (f.scores() + f.normal(2, 1, 1, 1, 4)).softmax(),
    "scale for each head": lambda f: (f.scores() * np.arange(4.0).reshape(4, 1, 1)).softmax(),
    "scale of zero": lambda f: (f.scores() * 0).softmax(),
    "infinite scale": lambda f: (f.scores() * np.inf).softmax(),
    "beta of zero": lambda f: tanh(f.scores()).softmax(beta=0),
    "number over the scores": lambda f: (0.001 / f.scores()).softmax(),
    "scores subtracted": lambda f: (f.bias - f.scores()).softmax(),
    "scores doubled by a sum": lambda f: ((scores := f.scores()) + scores).softmax(),
    "cap after the mask": lambda f: tanh(f.scores() + f.bias).softmax(),
    "two caps": lambda f: tanh(tanh(f.scores())).softmax(),
    "negated after the mask": lambda f: (f.seen.where(f.scores(), -np.inf) * -1).softmax(),
    "filled from a tensor": lambda f: f.seen.where(f.scores(), f.bias).softmax(),
    "two fillings": lambda f: f.causal.where(f.seen.where(f.scores(), -1.0), -2.0).softmax(),
    "weights scaled": lambda f: f.scores().softmax() * 2,
    "weights shifted": lambda f: f.scores().softmax() + f.bias,
    "weights squared": lambda f: (weights := f.scores().softmax()) * weights,
    "weights dropped": lambda f: f.scores().softmax() * f.seen.float(),
    "weights dropped by another mask": lambda f: f.causal.where(f.seen.where(f.scores(), -1e9).softmax(), 0.0),
    "weights dropped by the inverse": lambda f: f.seen.where(0.0, f.seen.where(f.scores(), -1e9).softmax()),
    "weights dropped by the transpose": lambda f: f.seen.t.where(f.seen.where(f.scores(), -1e9).softmax(), 0.0),
    "weights dropped that were not hidden": lambda f: f.seen.where(f.seen.where(f.scores(), -1.0).softmax(), 0.0),
    "NaN times zero": lambda f: f.seen.where(f.scores(), -np.inf).softmax() * f.seen.float(),
    "rows with any hidden key": guarded(lambda hidden, w: hidden.reduce(ops.ReduceAny).where(0.0, w)),
    "hidden columns": guarded(lambda hidden, w: hidden.reduce(ops.ReduceAll, -2).reshape(4, 4, 4, 1).where(0.0, w)),
    "hidden rows filled with ones": guarded(lambda hidden, w: hidden.reduce(ops.ReduceAll).where(1.0, w)),
    "only hidden rows kept": guarded(lambda hidden, w: hidden.reduce(ops.ReduceAll).where(w, 0.0)),
    "only NaN kept": guarded(lambda _, w: w.then(ops.NotEqual(), w).where(w, 0.0)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    f = Operands("equal")
    assert "Attention" not in op_names(f.rewritten(NEAR_MISSES[name](f) @ f.v))


@pytest.mark.parametrize("position", range(4))
def test_scores_or_weights_that_are_also_an_output(position):
    f = Operands()
    steps = [f.scores()]
    for step in lambda x: x / 3, lambda x: x.softmax(), lambda x: x.reshape(*x.shape):
        steps.append(step(steps[-1]))
    names = op_names(f.rewritten(steps[-1] @ f.v, steps[position]))
    assert "Attention" not in names or "Softmax" not in names


def test_values_that_broadcast_the_weights_are_left():
    f = Operands()
    assert "Attention" not in op_names(f.rewritten(f.scores().softmax() @ f.normal(2, 1, 1, 7, 6)))


@pytest.mark.parametrize(("axis", "extent"), [(0, 0), (1, 0), (3, 0), (4, 0), (2, 1)])
def test_empty_tensors_and_a_single_key_are_left(axis, extent):
    batch, rows, length, depth, width = (extent if n == axis else 3 for n in range(5))
    f = Formula()
    y = (f.normal(batch, rows, depth) @ f.normal(batch, depth, length)).softmax() @ f.normal(batch, length, width)
    assert "Attention" not in op_names(f.rewritten(y))


@pytest.mark.parametrize("quantized", ["qkv", "k", "v"])
def test_quantised_operands_are_left(quantized):
    f = Formula()
    steps = f.rng.integers(-9, 9, (2, 4, 4), np.int8)
    q, k, v = (f.given(steps, Quantization(0.1)) if name in quantized else f.normal(2, 4, 4) for name in "qkv")
    assert "Attention" not in op_names(f.rewritten((q @ k).softmax() @ v))


def test_a_backend_without_the_op_keeps_the_nodes():
    class Older(CpuRef):
        def supports(self, node):
            return Support.no("unknown") if isinstance(node.op, ops.Attention) else super().supports(node)

    f = Operands()
    f.graph.output("y", SPELLINGS["bare"](f).tensor)
    assert op_names(simplify(f.graph, Older(Options()))) == ["BatchMatMul", "Softmax", "BatchMatMul"]


def shuffled(rng, x, shape):
    """x in this shape, maybe with its elements moved. For a Formula, a new input that repeats along some axes."""
    extents = [p for n in shape for p in {4: (2, 2), 6: [(2, 3), (3, 2)][rng.integers(2)]}.get(n, (n,))]
    if isinstance(x, Formula):
        x = x.normal(*(n if rng.random() < 0.8 else 1 for n in extents)).broadcast(*extents)
    if rng.random() < 0.4:
        x = x.reshape(*map(int, rng.permutation(extents)))
        x = x.transpose(*map(int, rng.permutation(len(extents))))
    return x.reshape(*shape)


def random_attention(rng):
    """The graph after the passes. Its shuffles may or may not leave it attention."""
    f = Formula(finite=bool(rng.integers(2)))
    *batch, rows, length, depth, width = map(int, rng.choice([1, 2, 2, 3, 4, 6], rng.integers(4, 7)))

    def product(a, b):
        flips = [bool(flip) for flip in rng.integers(2, size=3)]
        a, b = (b.t, a.t) if flips[2] else (a, b)
        result = (a.t if flips[0] else a).then(ops.BatchMatMul(*flips[:2]), b.t if flips[1] else b)
        return result.t if flips[2] else result

    def operand(*shape):
        return shuffled(rng, f, (*(n if rng.random() < 0.8 else 1 for n in batch), *shape))

    def mask(x):
        return shuffled(rng, f, [n if rng.random() < 0.6 else 1 for n in x.shape])

    steps = [
        lambda x: x * 0.5,
        lambda x: tanh(x) * 2,
        lambda x: x + mask(x),
        lambda x: x - mask(x),
        lambda x: mask(x).then(ops.Less(), 0.5).where(x, -3.0),
        lambda x: shuffled(rng, x, x.shape),
    ]
    x = product(shuffled(rng, f, (*batch, rows, depth)), operand(depth, length) * 0.5)
    for choice in rng.integers(len(steps), size=rng.integers(4)):
        x = steps[choice](x)
    order = rng.permutation(len(x.shape)).tolist()
    x = x.transpose(*order).softmax(order.index(len(order) - 1)).transpose(*np.argsort(order).tolist())
    return f.rewritten(product(shuffled(rng, x, x.shape), operand(length, width)))


def test_random_rearrangements_keep_the_result(long):
    count = 5000 if long else 300
    found = sum("Attention" in op_names(random_attention(np.random.default_rng(seed))) for seed in range(count))
    assert count / 3 < found < count


def calls_made(function, *arguments):
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return len(calls)


def many_readers_of_one_chain(count):
    f = Formula()
    x = f.normal(2, 2)
    for _ in range(count):
        x = x.reshape(2, 2)
    for _ in range(count):
        f.apply(ops.Add(), (x @ x + x).softmax() @ x, x * x)
    return f.graph


def diamonds(count):
    f = Formula()
    x = f.normal(2, 2)
    for _ in range(count):
        x = tanh(x) + tanh(x)
        (x.softmax() @ x).then(ops.Neg())
    return f.graph


@pytest.mark.parametrize("make", [many_readers_of_one_chain, diamonds])
@pytest.mark.parametrize("rewrite", [find_attention, find_normalizations])
def test_the_work_is_linear_in_the_nodes(rewrite, make):
    assert calls_made(rewrite, make(160)) < 4.4 * calls_made(rewrite, make(40))
