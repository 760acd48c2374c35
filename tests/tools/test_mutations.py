"""`verify` catches a small error in any node, and names that node."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT
from mutants import MUTATIONS, mutant, one_percent, one_step

from delegate import Quantization, UnsupportedError, ops, tools
from delegate.backend import Support, Tolerance, TooLargeError
from delegate.testing import Kind, Model, all_cases
from delegate.testing.runner import reference_outputs
from delegate_backends.cpuref import CpuRef
from delegate_backends.cpuref.interpreter import Interpreter
from delegate_backends.cpuref.table import REFERENCES

each_mutation = pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.__name__)


def scheme_of(model):
    node = model.nodes[0]
    kinds = [tensor.kind for tensor in (*node.inputs, *node.outputs) if tensor]
    if not any(kind.dtype.kind in "fc" for kind in kinds):
        return "integer"
    return "mixed" if any(kind.quantization for kind in kinds) else "float"


def families():
    names = (case.build.__module__.rpartition(".")[2] for case in all_cases())
    return sorted(set(names))


def job_of(model, saved):
    inputs = model.random_inputs()
    reference_outputs(model, [inputs])  # which fills in the shapes
    job = tools.prepare(saved(model))
    job.given = {port.name: array for port, array in zip(job.ports, inputs, strict=True)}
    return job


@pytest.mark.parametrize("family", families())
def test_each_family_in_each_scheme(family, register, saved):
    """The first case of each scheme serves. One percent of a truth value or of a small index is no error."""
    models = {}
    for case in (case for case in all_cases() if case.build.__module__.endswith(f".{family}")):
        model = case.model()
        if not model.expected:
            models.setdefault(scheme_of(model), model)
    caught = 0
    for model in models.values():
        job, name = job_of(model, saved), f"t{model.nodes[0].outputs[0].index}"
        assert tools.verify(job, "CpuRef", runs=1).ok

        def is_last_of_that_name(node, graph, name=name):
            return node.name == name and all(other.name != name for other in graph.nodes if node.output in other.inputs)

        for mutation in MUTATIONS:
            register(backend := mutant(is_last_of_that_name, mutation))
            (result,) = tools.verify(job, "Mutant", runs=1).backends
            assert result.ok == (not backend.changed)
            assert result.ok or result.first_divergence.node.name == name
            caught += not result.ok
    assert caught >= 2


def mixed_model(seed=0):
    """Floats that are quantised twice, so that a rounding moves the output by a percent."""
    model, steps = Model(seed), Kind.of("int8")

    def dense(x, depth):
        weights = model.random_constant((48, depth), Kind(np.dtype("int8"), Quantization(0.2 / 127), -127, 127))
        return model.op("FULLY_CONNECTED", [x, weights, None], FLOAT, schema.FullyConnectedOptionsT())

    x = model.op("TANH", [dense(model.input((4, 64), FLOAT), 64)], FLOAT)
    x = model.op("QUANTIZE", [dense(x, 48)], steps)
    x = model.op("DEQUANTIZE", [model.op("ADD", [x, x], steps, schema.AddOptionsT())], FLOAT)
    model.op("SOFTMAX", [x], FLOAT, schema.SoftmaxOptionsT(beta=1.0))
    return model


@each_mutation
@pytest.mark.parametrize("index", range(7))
def test_each_node_of_a_mixed_model(register, saved, index, mutation):
    model = mixed_model()
    register(mutant(lambda node, _: node.name == f"t{model.nodes[index].outputs[0].index}", mutation))
    (result,) = tools.verify(job_of(model, saved), "Mutant", runs=1).backends
    assert (result.ok, result.first_divergence.node.index) == (False, index)


def test_a_true_backend_passes_the_mixed_model(saved, backend):
    (result,) = tools.verify(job_of(mixed_model(), saved), backend, runs=1).backends
    assert (result.ok, result.judged_alone) == (True, 7)


@each_mutation
@pytest.mark.parametrize("index", [0, 1])
def test_an_error_that_needs_fusion(register, saved, index, mutation):
    def is_fused(node, graph):
        return node.name == f"t{2 + index}" and node.output not in graph.outputs.values()

    register(mutant(is_fused, mutation))
    model = mixed_model(seed=2)  # with some data, a rounding could explain one wrong step in the product's input
    (result,) = tools.verify(job_of(model, saved), "Mutant", runs=1).backends
    assert (result.ok, result.first_divergence.node.index) == (False, index + 1)


@pytest.mark.parametrize(("steps", "ok"), [(1, True), (2, False)])
def test_a_stated_accuracy_holds_for_each_node_and_is_shown(command, register, saved, steps, ok):
    def lower(x, _zero_point):
        return np.maximum(x, -128 + steps) - np.int8(steps)

    class Stating(mutant(lambda node, _: isinstance(node.op, ops.Add), lower)):
        def stated_accuracy(self, node):
            return Tolerance(steps=1) if isinstance(node.op, ops.Add) else Tolerance()

    register(Stating)
    result = command("verify", job_of(mixed_model(), saved).model.path, "--backend", "Mutant")
    assert result.status == (0 if ok else 1)
    assert "Stated accuracy: within 1 step, for 1 node." in result.out
    assert ("First to diverge: node 4, ADD" in result.out) != ok


def deep_integer_model():
    """If each of its layers may be a step off, its output may be anything."""
    model, steps = Model(), Kind.of("int8")
    x = model.input((4, 32), steps)
    for _ in range(12):
        weights = model.random_constant((32, 32), Kind(np.dtype("int8"), Quantization(0.32 / 127), -127, 127))
        x = model.op("FULLY_CONNECTED", [x, weights, None], steps, schema.FullyConnectedOptionsT())
    return model


def verify_within_a_step(is_target, mutation, register, saved):
    """`is_target` is given the position of a layer, and whether its result is hidden deep inside the graph."""
    model = deep_integer_model()
    names = [f"t{node.outputs[0].index}" for node in model.nodes]

    def picks(node, graph):
        return len(graph.inputs) == 1 and is_target(names.index(node.name), node.output not in graph.outputs.values())

    register(type("Stating", (mutant(picks, mutation),), {"stated_accuracy": lambda *_: Tolerance(steps=1)}))
    return tools.verify(job_of(model, saved), "Mutant", runs=1).backends[0]


def test_a_stated_accuracy_hides_no_error_that_needs_the_whole_graph(register, saved):
    result = verify_within_a_step(lambda layer, _: layer == 6, lambda x, _: x ^ np.int8(2), register, saved)
    assert (result.ok, result.first_divergence.node.index) == (False, 6)


def test_nor_a_tensor_that_is_overwritten_unless_it_is_an_output(register, saved):
    result = verify_within_a_step(lambda layer, hidden: layer == 6 and hidden, lambda x, _: x[::-1], register, saved)
    assert (result.ok, result.first_divergence.node.index) == (False, 7)


@pytest.mark.parametrize("layers", [[6], range(12)])
def test_but_a_fusion_may_round_otherwise(register, saved, layers):
    assert verify_within_a_step(lambda layer, hidden: layer in layers and hidden, one_step, register, saved).ok


def test_a_backend_that_takes_only_whole_models_is_judged_from_the_inside(register, saved):
    class WholeOnly(mutant(lambda node, _: isinstance(node.op, ops.Softmax), one_percent)):
        def compile(self, graph):
            if len(graph.inputs) > 1 or len(graph.nodes) < 7:
                raise UnsupportedError("no such kernel")
            return super().compile(graph)

    register(WholeOnly)
    (result,) = tools.verify(job_of(mixed_model(), saved), "Mutant", runs=1).backends
    assert (result.ok, result.judged_alone, result.first_divergence.node.op) == (False, 0, "SOFTMAX")


def test_each_node_is_judged_on_a_device_with_little_room_to_spare(register, saved):
    class Small(CpuRef):
        name, room = "Small", 9

        def compile(self, graph):
            if len(graph.nodes) > Small.room:
                raise TooLargeError("no room")

            class Held(Interpreter):
                def close(self):
                    Small.room += len(graph.nodes)

            Small.room -= len(graph.nodes)
            return Held(graph)

    register(Small)
    (result,) = tools.verify(job_of(mixed_model(), saved), "Small", runs=1).backends
    assert (result.ok, result.judged_alone, Small.room) == (True, 7, 9)


def test_a_backend_that_writes_into_its_input(register, saved):
    class Careless(CpuRef):
        name = "Careless"

        def compile(self, graph):
            workload = super().compile(graph)
            workload.run = lambda inputs, outputs, run=workload.run: (run(inputs, outputs), inputs[0].fill(0))
            return workload

    register(Careless)
    (result,) = tools.verify(job_of(mixed_model(), saved), "Careless", runs=1).backends
    assert (result.ok, result.first_divergence.node.index) == (False, 0)
    assert "wrote into its input" in result.first_divergence.mismatch


def test_a_backend_that_takes_nothing_is_not_said_to_match(command, register, saved):
    register(type("Idle", (CpuRef,), {"name": "Idle", "supports": lambda *_: Support.no("idle")}))
    result = command("verify", job_of(mixed_model(), saved).model.path, "--backend", "Idle")
    assert "Idle takes no node, so there is nothing to verify." in result.out


def test_tflite_and_not_cpuref_has_the_last_word(monkeypatch, saved):
    monkeypatch.setitem(REFERENCES, ops.Tanh, lambda node, x: one_percent(np.tanh(x), 0))
    (result,) = tools.verify(job_of(mixed_model(), saved), "CpuRef", runs=1).backends
    assert (result.ok, result.first_divergence.node.op) == (False, "TANH")


@pytest.mark.parametrize("most_nodes", [7, 3])
def test_an_error_in_what_the_cache_would_restore(register, saved, most_nodes):
    spoilt = mutant(lambda node, _: node.name == "t3", one_percent)

    class Forgetful(CpuRef):
        name = "Forgetful"

        def compile(self, graph):
            if len(graph.nodes) > most_nodes:
                raise TooLargeError("no room")
            workload = super().compile(graph)
            workload.save = lambda: [graph]
            return workload

        def restore(self, blobs):
            return spoilt(self.options).compile(*blobs)

    register(Forgetful)
    (result,) = tools.verify(job_of(mixed_model(), saved), "Forgetful", runs=1).backends
    assert result.first_divergence.mismatch.startswith("after `save` and `restore`")
