"""STABLEHLO_COMPOSITE nodes, each of which calls a subgraph, its decomposition."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..compare import Tolerance
from ..model import Composite, Kind, Model, ModelTensor
from .elementwise import FLOAT
from .matmul import dense
from .weighted import TOLERANCE, Scheme, schemes


def body_for(*inputs: ModelTensor) -> Model:
    """An empty decomposition that takes tensors like these."""
    body = Model()
    for tensor in inputs:
        body.input(tensor.shape or (), tensor.kind)
    return body


def call(model: Model, body: Model, *inputs: ModelTensor, name: str = "example.unknown") -> list[ModelTensor]:
    """Add a composite that calls `body`."""
    kinds = [result.kind for result in body.results()]
    return model.node("STABLEHLO_COMPOSITE", inputs, kinds, Composite(name, body))


def binary(model: Model, op: str, a: ModelTensor, b: ModelTensor) -> ModelTensor:
    """Add an ADD, SUB or MUL with default options."""
    return model.op(op, [a, b], a.kind, getattr(schema, f"{op.title()}OptionsT")())


@cases()
def composite_rms_norm(model: Model) -> None:
    for shape in (1, 1, 64), (2, 3, 67):
        inputs = model.input(shape, FLOAT), model.random_constant(shape[-1:], FLOAT)
        body = body_for(*inputs)
        x, weights = body.inputs
        squares = binary(body, "MUL", x, x)
        mean = body.op("MEAN", [squares, body.constant([2])], FLOAT, schema.ReducerOptionsT(keepDims=True))
        factor = body.op("RSQRT", [binary(body, "ADD", mean, body.constant(1e-5, FLOAT))], FLOAT)
        binary(body, "MUL", binary(body, "MUL", x, factor), weights)
        call(model, body, *inputs, name="odml.rms_norm")
    model.tolerance = Tolerance(relative=4e-6)  # as for the other normalisations


@cases(queries=(1, 19))
def composite_attention(model: Model, queries: int) -> None:
    visible = np.arange(37) <= np.arange(queries)[:, None] + 5
    inputs = [model.input((1, 3, length, 16), Kind.of("float32", -1, 1)) for length in (queries, 37, 37)]
    inputs.append(model.input((1, 1, queries, 37), FLOAT, np.where(visible, 0, -1e30)))
    body = body_for(*inputs)
    query, key, value, mask = body.inputs
    scaled = binary(body, "MUL", query, body.constant(0.25, FLOAT))
    scores = body.op("BATCH_MATMUL", [scaled, key], FLOAT, schema.BatchMatMulOptionsT(adjY=True))
    shares = body.op("SOFTMAX", [binary(body, "ADD", scores, mask)], FLOAT, schema.SoftmaxOptionsT(1.0))
    body.op("BATCH_MATMUL", [shares, value], FLOAT, schema.BatchMatMulOptionsT())
    call(model, body, *inputs, name="odml.scaled_dot_product_attention")
    model.tolerance = TOLERANCE


@cases()
def composite_whose_name_misleads(model: Model) -> None:
    inputs = [model.input((3, 17), FLOAT) for _ in range(2)]
    body = body_for(*inputs)
    binary(body, "SUB", *body.inputs)
    call(model, body, *inputs, name="odml.rms_norm")


@cases(scheme=schemes("int8", "dynamic_range"))
def composite_with_weights(model: Model, scheme: Scheme) -> None:
    x = scheme.input(model, (5, 37))
    body = body_for(x)
    dense(body, scheme, body.inputs[0], 19)
    call(model, body, x)
    model.tolerance = TOLERANCE


@cases()
def composite_with_permuted_ports(model: Model) -> None:
    """Neither the inputs nor the outputs are in the order of their indices, and one input is not used."""
    inputs = [model.input((3, 17), FLOAT) for _ in range(4)]
    body = body_for(*inputs)
    a, b, c, unused = body.inputs
    difference = binary(body, "SUB", a, b)
    product = binary(body, "MUL", difference, c)
    body.inputs, body.outputs = [c, unused, b, a], [product, body.op("NEG", [c], FLOAT), difference]
    call(model, body, *inputs)


@cases()
def composite_that_passes_tensors_on(model: Model) -> None:
    x = model.input((17,), FLOAT)
    body = body_for(x)
    body.outputs = [body.random_constant((17,), FLOAT), body.inputs[0]]
    constant, same = call(model, body, x)
    model.outputs = [binary(model, "SUB", same, constant), same, constant]


@cases()
def composite_nested_and_shared(model: Model) -> None:
    a, b = (model.input((3, 17), FLOAT) for _ in range(2))
    inner, outer = body_for(a, b), body_for(a, b)
    binary(inner, "SUB", binary(inner, "MUL", *inner.inputs), inner.inputs[0])
    call(outer, inner, *call(outer, inner, *outer.inputs), outer.inputs[0])
    call(model, inner, b, *call(model, outer, a, b))


@cases()
def composite_with_a_shape_as_input(model: Model) -> None:
    inputs = model.input((2, 12), FLOAT), model.constant([8, 3])
    body = body_for(*inputs)
    body.op("RESHAPE", [body.op("NEG", body.inputs[:1], FLOAT), body.inputs[1]], FLOAT)
    call(model, body, *inputs)
