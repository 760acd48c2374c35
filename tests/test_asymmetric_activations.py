"""The option does what `asymmetric_quantize_inputs` in each node would."""

import dataclasses

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import load_delegate

import delegate
from delegate import Graph, Quantization, ops, tools
from delegate.backend import Support
from delegate.testing import Kind, Model, all_cases, assert_matches, open_interpreter, verify
from delegate.testing.families.matmul import dense
from delegate.testing.families.weighted import SCHEMES
from delegate.testing.runner import check_claims, invoke, reference_outputs
from delegate_backends.cpuref import CpuRef

CASES = {case.name: case for case in all_cases()}


@pytest.mark.parametrize(
    "name",
    [
        "fully_connected_dynamic_range_rows-True",
        "batch_matmul_dynamic_range-dynamic_range-True",
        "lstm-dynamic_range-plain",
        "svdf-dynamic_range",
        "rnn-dynamic_range",
    ],
)
def test_each_op_matches_the_reference_with_the_flag(backend, host, name):
    model = CASES[name].model()
    inputs = model.random_inputs()

    def expected(is_flagged):
        for node in model.nodes:
            node.options.asymmetricQuantizeInputs = is_flagged
        return reference_outputs(model, [inputs])[0]

    flagged, plain = expected(True), expected(False)
    with pytest.raises(AssertionError):
        assert_matches(plain[0], flagged[0], model.tolerance, "the plain output")
    for is_on, wanted in (True, flagged), (False, plain):
        ours = delegate.Delegate(backend, asymmetric_activations=is_on, disable_tflite_runtime_fallback=True)
        interpreter = open_interpreter(model.serialize(), ours, host)
        interpreter.allocate_tensors()
        for pair in zip(invoke(interpreter, inputs), wanted, strict=True):
            assert_matches(*pair, model.tolerance, f"an output with the option {is_on}")


def lopsided_graph():
    """With its input. Only with a zero point does each of these 256 values have a step of its own."""
    graph, x = Graph(), np.arange(256, dtype=np.float32)[None]
    weights = graph.constant(np.eye(256), "int8", Quantization(1))
    graph.output("y", graph.apply(ops.FullyConnected(), graph.input("x", x.shape, "float32"), weights))
    return graph, x


def test_a_graph_has_it_by_default_too(backend):
    graph, x = lopsided_graph()
    assert np.array_equal(delegate.load(graph, [backend]).run({"x": x})["y"], x)
    assert not np.array_equal(delegate.load(graph, [backend], asymmetric_activations=False).run({"x": x})["y"], x)
    assert list(delegate.load(graph, [backend]).placements) == graph.nodes
    verify(graph, backend)


class Ignoring(CpuRef):
    """It takes asymmetric nodes, but computes them without zero points."""

    name = "Ignoring"

    def compile(self, graph):
        nodes = [dataclasses.replace(x, op=dataclasses.replace(x.op, asymmetric=False)) for x in graph.nodes]
        return super().compile(Graph.of(graph.inputs, nodes, graph.outputs))


class Lacking(CpuRef):
    """It has no asymmetric FullyConnected, and says so."""

    name = "Lacking"

    def supports(self, node):
        lacks = isinstance(node.op, ops.FullyConnected) and node.op.asymmetric
        return Support.no("it has no zero points") if lacks else super().supports(node)


class Declining(CpuRef):
    name = "Declining"

    def supports(self, node):
        return (
            Support.no("it has no such kernel") if isinstance(node.op, ops.FullyConnected) else super().supports(node)
        )


def layer():
    model, scheme = Model(), SCHEMES["dynamic_range"]
    dense(model, scheme, scheme.input(model, (5, 40)), 20).shape = (5, 20)
    return model


def layer_and_product():
    model = layer()
    weights = model.random_constant((20, 9), Kind.quantized("int8", Quantization(0.01)))
    model.op("BATCH_MATMUL", [*model.results(), weights], Kind.of("float32"), schema.BatchMatMulOptionsT()).shape = 5, 9
    return model


def verdicts(model, path, backends, **options):
    path.write_bytes(model.serialize())
    return tools.verify(path, backends, **options).backends


def test_verify_and_the_suite_catch_a_backend_that_ignores_the_zero_points(register, tmp_path):
    register(Ignoring)
    assert [each.ok for each in verdicts(layer(), tmp_path / "m.tflite", ["CpuRef", "Ignoring"])] == [True, False]
    with pytest.raises(AssertionError, match="with asymmetric activations"):
        check_claims(layer(), "Ignoring")
    with pytest.raises(AssertionError):
        verify(lopsided_graph()[0], "Ignoring")


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize("is_on", [False, True])
def test_the_library_follows_the_file_when_the_option_is_not_given(tmp_path, is_on):
    model, path = layer(), tmp_path / "model.tflite"
    path.write_bytes(model.serialize())
    tools.compile(path, tmp_path / "file", asymmetric_activations=is_on)
    library = load_delegate(delegate.library_path(), {"cached-network-filepath": tmp_path / "file"})
    interpreter, inputs = open_interpreter(model.serialize(), library), model.random_inputs()
    interpreter.allocate_tensors()
    model.nodes[0].options.asymmetricQuantizeInputs = is_on
    assert_matches(invoke(interpreter, inputs)[0], reference_outputs(model, [inputs])[0][0], model.tolerance)


def test_a_backend_without_the_form_keeps_its_nodes_and_is_not_blamed(register, tmp_path):
    register(Lacking)
    register(Declining)
    found = verdicts(layer_and_product(), tmp_path / "m.tflite", ["Lacking", "CpuRef", "Declining"], tolerance=1e-5)
    assert [(each.ok, each.placement[each.backend]) for each in found] == [(True, 2), (True, 2), (True, 1)]
    assert len(check_claims(layer_and_product(), "Lacking").nodes) == 2
    graph, x = lopsided_graph()
    network = delegate.load(graph, ["Lacking", "CpuRef"])
    assert [stage.backend for stage in network.stages] == ["Lacking"]
    assert not np.array_equal(network.run({"x": x})["y"], x)
    verify(graph, "Lacking")


@pytest.mark.parametrize("has_the_form", [False, True])
def test_a_pattern_gets_the_form_that_it_matches(register, has_the_form):
    class Matching(Declining):
        name = "Matching"

        def match(self, node, producers):
            return [node] if has_the_form or not node.op.asymmetric else []

    register(Matching)
    graph, x = lopsided_graph()
    network = delegate.load(graph, ["Matching", "CpuRef"])
    assert [stage.backend for stage in network.stages] == ["Matching"]
    assert np.array_equal(network.run({"x": x})["y"], x) == has_the_form


def test_verify_does_not_trust_the_references_stale_sums_of_changing_weights(tmp_path):
    model = Model()
    x, weights = (
        model.input((5, 40), Kind.of("float32")),
        model.input((8, 40), Kind.quantized("int8", Quantization(0.1))),
    )
    model.op("FULLY_CONNECTED", [x, weights, None], x.kind, schema.FullyConnectedOptionsT()).shape = 5, 8
    assert verdicts(model, tmp_path / "m.tflite", ["CpuRef"])[0].ok
