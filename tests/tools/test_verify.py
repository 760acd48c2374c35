"""`verify` finds faults that are planted in a backend."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import DIGITS, FLOAT, add, sandwich_model
from mutants import followed_by

from delegate import ops, tools
from delegate.checking.differences import compare
from delegate.testing import Kind, Model
from delegate_backends.cpuref import CpuRef


@pytest.fixture
def plant(register):
    """Registers Faulty, which applies `op` to the result of each node that `is_target(node, graph)` picks."""

    def install(is_target, op):
        class Faulty(CpuRef):
            name = "Faulty"

            def compile(self, graph):
                return super().compile(followed_by(lambda node: op, is_target, graph))

        register(Faulty)

    return install


def test_a_right_backend_passes(command, backend):
    result = command("verify", DIGITS, "--backend", backend)
    assert (result.status, result.out.splitlines()[0]) == (
        0,
        f"{backend} matches TFLite's reference kernels over 3 runs.",
    )


@pytest.mark.parametrize(("name", "number", "op"), [("depthwise", 1, "DEPTHWISE_CONV_2D"), ("head", 5, "CONV_2D")])
def test_the_first_wrong_node_is_named(command, plant, name, number, op):
    plant(lambda node, _: node.name.startswith((f"digits/{name}", "digits/mean")), ops.Clamp(0.25, 99))
    result = command("verify", DIGITS, "--backend", "cpuref,faulty")
    assert result.status == 1
    assert "CpuRef matches" in result.out
    assert f"First to diverge: node {number}, {op} 'digits/{name}" in result.out


def test_a_fault_in_floats_is_placed_and_a_tolerance_can_allow_it(plant, saved):
    plant(lambda node, _: node.name == "t3", ops.Clamp(-np.inf, 1.5))
    path = saved(sandwich_model())
    (result,) = tools.verify(path, "Faulty").backends
    assert (result.ok, result.first_divergence.node.op) == (False, "RESHAPE")
    assert tools.verify(path, "Faulty", tolerance=0.5).ok


def test_a_fault_that_the_outputs_hide_is_found_even_behind_floats(plant, saved):
    model, kind = Model(), Kind.of("int8")
    real = model.input((64,), FLOAT)
    x = model.op("QUANTIZE", [add(model, real, real)], kind)
    model.op("RELU", [model.op("RESHAPE", [x, model.constant([64])], kind)], kind)
    plant(lambda node, _: isinstance(node.op, ops.Reshape), ops.Clamp(-1, np.inf))
    (result,) = tools.verify(saved(model), "Faulty").backends
    assert [output.mismatch for output in result.outputs.values()] == [None]
    assert (result.ok, result.first_divergence.node.op) == (False, "RESHAPE")


def test_a_fault_that_needs_fusion_is_found_by_bisection(plant, saved):
    model = Model()
    x = model.input((8,), FLOAT)
    for _ in range(6):
        x = add(model, x, x)
    plant(lambda node, graph: node.name == "t3" and node.output not in graph.outputs.values(), ops.Neg())
    (result,) = tools.verify(saved(model), "Faulty").backends
    assert result.first_divergence.node.name == "t4"  # the node into which t3 was fused
    assert result.first_divergence.mismatch.startswith("once it is delegated too, in output 't4'")


def test_a_fault_inside_a_branch_is_found(plant, saved):
    main, branch = Model(), Model()
    options = schema.IfOptionsT(thenSubgraphIndex=1, elseSubgraphIndex=1)
    main.op("IF", [main.input((1,), Kind.of("bool")), main.input((8,), FLOAT)], FLOAT, options).shape = (8,)
    main.op("RESHAPE", [main.nodes[0].outputs[0], main.constant([8])], FLOAT).shape = (8,)
    x = branch.input((8,), FLOAT)
    for _ in range(3):
        x = add(branch, x, x)
    plant(lambda node, _: node.name == "t2", ops.Neg())
    (result,) = tools.verify(saved(main, branch), "Faulty").backends
    assert result.first_divergence.node.number == "1/1"


@pytest.mark.parametrize(
    ("actual", "expected", "allowed", "mismatch"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0, None),
        ([1, 1.00001], [1, 1], 1e-4, None),
        ([1, np.nan], [1.0, 1.0], 0.5, "1 of 2 elements differ; at [1] it is nan and not 1.0"),
        ([1e-9, 0], [0.0, 0.0], 0.5, "1 of 2 elements differ; at [0] it is 1e-09 and not 0.0"),
        ([2**60 + 1], [2**60], 0, f"1 of 1 elements differ; at [0] it is {2**60 + 1} and not {2**60}"),
        ([[1]], [1], 0, "its shape is [1, 1] and not [1]"),
    ],
)
def test_what_counts_as_a_mismatch(actual, expected, allowed, mismatch):
    assert compare(np.array(actual), np.array(expected), allowed, quantized=False).mismatch == mismatch


def test_a_model_that_magnifies_rounding_passes(saved, backend):
    """The difference of a sum from its own rounded value is all rounding."""
    model, x = Model(), np.linspace(1, 2, 256, dtype=np.float32)
    total = model.op("SUM", [model.input(x.shape, FLOAT), model.constant([0])], FLOAT, schema.ReducerOptionsT())
    model.op("SUB", [total, model.constant(384.0001, FLOAT)], FLOAT, schema.SubOptionsT())
    (result,) = tools.verify(tools.prepare(saved(model), [x]), backend).backends
    assert (result.ok, result.judged_alone) == (True, 2)
    assert [output.allowed for output in result.outputs.values()] == [np.inf]
