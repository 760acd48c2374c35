"""Random models with an open axis, loops and branches. Their inputs are x, of any number of rows, and a count n."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from helpers import BOOL, FLOAT, INT, add

from delegate.testing import Kind, Model

WIDTH = 4


class Writer:
    """Each step takes a subgraph, its x and its n, and returns the next x."""

    def __init__(self, seed):
        self.rng, self.subgraphs, self.depth = np.random.default_rng(seed), [], 0

    def steps(self, model, x, n, count):
        plain = [self.dense, self.centred, self.doubled, self.sliced, self.padded, self.first_n, self.fraction]
        nested = [self.branch, self.pad_or_trim, self.n_times, self.row_by_row]
        choices = [*plain, self.masked, *(nested * (2 - self.depth))]
        for _ in range(count):
            x = choices[self.rng.integers(len(choices))](model, x, n)
        return x

    def dense(self, model, x, _n):
        weights = model.constant(self.rng.normal(0, 0.5, (WIDTH, WIDTH)), FLOAT)
        options = schema.FullyConnectedOptionsT()
        return rows(model, "TANH", [rows(model, "FULLY_CONNECTED", [x, weights, None], options)])

    def total(self, model, x):
        return op(model, "SUM", [x, model.constant([0])], FLOAT, (1, WIDTH), schema.ReducerOptionsT(True))

    def centred(self, model, x, _n):
        total = self.total(model, x)
        return rows(model, "SUB", [x, op(model, "TANH", [total], FLOAT, (1, WIDTH))], schema.SubOptionsT())

    def doubled(self, model, x, n):
        return rows(model, "CONCATENATION", [x, self.dense(model, x, n)], schema.ConcatenationOptionsT(0))

    def sliced(self, model, x, _n):
        begin, end, stride = [(1, 99, 1), (-3, 99, 1), (0, 99, 2), (0, -1, 1)][self.rng.integers(4)]
        return sliced(model, x, model.constant([end]), begin, stride)

    def padded(self, model, x, _n):
        return rows(model, "PAD", [x, model.constant([[1, 2], [0, 0]])])

    def first_n(self, model, x, n):
        return sliced(model, x, vector(model, n))

    def fraction(self, model, x, _n):
        length = op(model, "CAST", [length_of(model, x)], FLOAT, ())
        scaled = op(model, "MUL", [length, model.constant(0.7, FLOAT)], FLOAT, (), schema.MulOptionsT())
        return sliced(model, x, vector(model, op(model, "CAST", [scaled], INT, ())))

    def masked(self, model, x, _n):
        column = op(model, "GATHER", [x, model.constant(0)], FLOAT, (-1,), schema.GatherOptionsT(1))
        mask = op(model, "GREATER", [column, model.constant(-0.3, FLOAT)], BOOL, (-1,))
        found = op(model, "WHERE", [mask], Kind.of("int64"), (-1, 1))
        return rows(model, "GATHER_ND", [x, found])

    def branch(self, model, x, n):
        decider = [n, length_of(model, x)][self.rng.integers(2)]
        return self.choose(model, x, n, decider, 3, *[lambda *state: self.steps(*state, 1)] * 2)

    def pad_or_trim(self, model, x, n):
        """Either branch is invalid where the other is taken."""

        def pad(body, x, _n):
            lack = op(body, "SUB", [body.constant(6), length_of(body, x)], INT, (), schema.SubOptionsT())
            amounts = op(body, "MUL", [lack, body.constant([[0, 1], [0, 0]])], INT, (2, 2), schema.MulOptionsT())
            return rows(body, "PAD", [x, amounts])

        def trim(body, x, _n):
            return rows(body, "SLICE", [x, body.constant([0, 0]), body.constant([6, WIDTH])])

        return self.choose(model, x, n, length_of(model, x), 6, pad, trim)

    def n_times(self, model, x, n):
        count = op(model, "MINIMUM", [n, model.constant(2)], INT, ())
        return self.loop(model, x, count, lambda body, x, i, _count: self.steps(body, x, i, 1))

    def row_by_row(self, model, x, _n):
        def add_row(body, x, i, _count):
            row = op(body, "GATHER", [x, i], FLOAT, (WIDTH,), schema.GatherOptionsT(0))
            return rows(body, "TANH", [rows(body, "ADD", [x, row], schema.AddOptionsT())])

        return self.loop(model, x, length_of(model, x), add_row)

    def choose(self, model, x, n, decider, limit, *branches):
        is_less = op(model, "LESS", [decider, model.constant(limit)], BOOL, ())
        numbers = [self._subgraph(1, lambda *state, each=each: [each(*state)]) for each in branches]
        return rows(model, "IF", [is_less, x, n], schema.IfOptionsT(*numbers))

    def loop(self, model, x, count, step):
        def turn(body, x, i, count):
            return [
                step(body, x, i, count),
                op(body, "ADD", [i, body.constant(1)], INT, (), schema.AddOptionsT()),
                count,
            ]

        condition = self._subgraph(2, lambda body, _x, i, count: [op(body, "LESS", [i, count], BOOL, ())])
        options = schema.WhileOptionsT(condition, self._subgraph(2, turn))
        y, *counts = model.node("WHILE", [x, model.constant(0), count], [FLOAT, INT, INT], options)
        y.shape, y.signature = (1, WIDTH), (-1, WIDTH)
        for each in counts:
            each.shape = ()
        return y

    def _subgraph(self, counts, write):
        """Returns its number."""
        body = Model()
        self.depth += 1
        body.outputs = write(body, open_input(body), *(body.input((), INT) for _ in range(counts)))
        self.depth -= 1
        self.subgraphs.append(body)
        return len(self.subgraphs)


def open_input(model):
    return model.input((1, WIDTH), FLOAT, signature=(-1, WIDTH))


def op(model, name, inputs, kind, signature, options=None):
    """As the converter does, it stores 1 for an open extent."""
    result = model.op(name, inputs, kind, options)
    result.shape, result.signature = tuple(map(abs, signature)), signature if -1 in signature else None
    return result


def rows(model, name, inputs, options=None):
    return op(model, name, inputs, FLOAT, (-1, WIDTH), options)


def length_of(model, x):
    shape = op(model, "SHAPE", [x], INT, (2,), schema.ShapeOptionsT(schema.TensorType.INT32))
    return op(model, "GATHER", [shape, model.constant(0)], INT, (), schema.GatherOptionsT(0))


def vector(model, scalar):
    return op(model, "PACK", [scalar], INT, (1,), schema.PackOptionsT(1, 0))


def sliced(model, x, end, begin=0, stride=1):
    inputs = [x, model.constant([begin]), end, model.constant([stride])]
    return rows(model, "STRIDED_SLICE", inputs, schema.StridedSliceOptionsT())


def open_model(seed):
    writer, main = Writer(seed), Model()
    x, n = open_input(main), main.input((), INT)
    y = writer.steps(main, writer.dense(main, x, n), n, 3)
    main.outputs = [add(main, y, y)]
    main.outputs[0].shape, main.outputs[0].signature = y.shape, y.signature
    return main.serialize(*writer.subgraphs)
