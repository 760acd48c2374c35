"""Graphs written like NumPy, and a check of what the passes make of them."""

import numpy as np

import delegate
from delegate import Graph, Options, ops
from delegate.runtime.passes import remove_dead_nodes, simplify
from delegate.testing import Tolerance, assert_matches
from delegate_backends.cpuref import CpuRef

TOLERANCE = Tolerance(of_largest=1e-5)  # that of a single matrix product


class Formula:
    """A graph with values for its inputs. With `finite`, its arithmetic is TFLite's."""

    def __init__(self, finite=False):
        self.graph, self.inputs, self.finite, self.rng = Graph(), {}, finite, np.random.default_rng(0)

    def given(self, values, quantization=None):
        name, values = f"x{len(self.inputs)}", np.asarray(values)
        self.inputs[name] = values.astype(np.float32) if values.dtype.kind == "f" else values
        return Term(self, self.graph.input(name, values.shape, self.inputs[name].dtype, quantization))

    def normal(self, *shape):
        return self.given(self.rng.normal(size=shape))

    def apply(self, op, *operands):
        tensors = (x.tensor if isinstance(x, Term) else self._constant(np.asarray(x)) for x in operands)
        return Term(self, self.graph.apply(op, *tensors))

    def rewritten(self, *results, backend="CpuRef", by_rows=False):
        for number, result in enumerate(results):
            self.graph.output(f"y{number}", result.tensor)
        return rewritten(self.graph, self.inputs, backend, by_rows)

    def _constant(self, values):
        return self.graph.constant(values, "float32" if values.dtype.kind == "f" else None)


def _arithmetic(kind, swapped=False):
    def method(self, other):
        operands = self, float(other) if isinstance(other, int) else other
        return self.formula.apply(kind(finite=self.formula.finite), *operands[:: -1 if swapped else 1])

    return method


class Term:
    __add__, __sub__, __mul__, __truediv__ = map(_arithmetic, (ops.Add, ops.Sub, ops.Mul, ops.Div))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_arithmetic(x, True) for x in (ops.Add, ops.Sub, ops.Mul, ops.Div))
    __pow__ = _arithmetic(ops.Pow)

    def __init__(self, formula, tensor):
        self.formula, self.tensor, self.shape = formula, tensor, tensor.shape

    def then(self, op, *others):
        return self.formula.apply(op, self, *others)

    def __matmul__(self, other):
        return self.then(ops.BatchMatMul(), other)

    def __neg__(self):
        return self.then(ops.Neg())

    def __invert__(self):
        return self.then(ops.Not())

    @property
    def t(self):
        """With the last two axes swapped."""
        return self.transpose(*range(len(self.shape) - 2), -1, -2)

    def transpose(self, *order):
        return self.then(ops.Transpose(order))

    def reshape(self, *shape):
        return self.then(ops.Reshape(shape))

    def broadcast(self, *shape):
        return self.then(ops.BroadcastTo(shape))

    def where(self, if_true, if_false):
        return self.then(ops.Select(), if_true, if_false)

    def float(self):
        return self.then(ops.Cast("float32"))

    def softmax(self, axis=-1, beta=1.0):
        return self.then(ops.Softmax(axis, beta))

    def mean(self, axis=-1, keep_dims=True):
        return self.reduce(ops.Mean, axis, keep_dims)

    def reduce(self, kind, axis=-1, keep_dims=True):
        return self.then(kind((axis,), keep_dims))


def rewritten(graph, inputs, backend="CpuRef", by_rows=False):
    """The graph after the passes, once the backend has shown that it computes what CpuRef makes of the original.

    With `by_rows`, each row has a tolerance of its own, so that a huge one does not excuse the others.
    """
    result = simplify(remove_dead_nodes(graph), CpuRef(Options()))
    for node in result.nodes:
        assert node.op.infer(*node.inputs).shape == node.output.shape
    expected = delegate.load(graph, ["CpuRef"]).run(inputs)
    for name, actual in delegate.load(result, [backend]).run(inputs).items():
        for row in np.ndindex(actual.shape[:-1]) if by_rows else [...]:
            assert_matches(actual[row], expected[name][row], TOLERANCE)
    return result


def op_names(graph):
    """Less those that move no data."""
    return [node.op.name for node in graph.nodes if not isinstance(node.op, ops.Reshape | ops.Transpose)]


def from_onnx(inputs, body):
    """The rewritten graph of a model in ONNX's text format, whose float inputs have these shapes."""
    import onnx

    import delegate.onnx

    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> g ({declared}) => (y) {{ {body} }}')
    rng = np.random.default_rng(0)
    values = {name: rng.normal(size=shape).astype(np.float32) for name, shape in inputs.items()}
    return rewritten(delegate.onnx.load(model), values)
