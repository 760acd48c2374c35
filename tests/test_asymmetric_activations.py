"""The option does what `asymmetric_quantize_inputs` in each node would."""

import dataclasses

import numpy as np
import pytest

import delegate
from delegate import Graph, Quantization, ops, tools
from delegate.testing import Model, all_cases, assert_matches, open_interpreter, verify
from delegate.testing.families.matmul import dense
from delegate.testing.families.weighted import SCHEMES
from delegate.testing.runner import invoke, reference_outputs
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


def test_a_graph_takes_it_too(backend):
    """Only with a zero point does each of these 256 values have a step of its own."""
    graph, x = Graph(), np.arange(256, dtype=np.float32)[None]
    weights = graph.constant(np.eye(256), "int8", Quantization(1))
    graph.output("y", graph.apply(ops.FullyConnected(), graph.input("x", x.shape, "float32"), weights))
    for is_on in False, True:
        result = delegate.load(graph, [backend], asymmetric_activations=is_on).run({"x": x})["y"]
        assert np.array_equal(result, x) == is_on
    verify(graph, backend, asymmetric_activations=True)


def test_verify_compares_with_a_reference_that_does_the_same(register, tmp_path):
    class Symmetric(CpuRef):
        name = "Symmetric"

        def compile(self, graph):
            nodes = [dataclasses.replace(x, op=dataclasses.replace(x.op, asymmetric=False)) for x in graph.nodes]
            return super().compile(Graph.of(graph.inputs, nodes, graph.outputs))

    register(Symmetric)
    model, scheme = Model(), SCHEMES["dynamic_range"]
    dense(model, scheme, scheme.input(model, (5, 40)), 20).shape = (5, 20)
    (path := tmp_path / "model.tflite").write_bytes(model.serialize())
    result = tools.verify(path, ["CpuRef", "Symmetric"], asymmetric_activations=True)
    assert [each.ok for each in result.backends] == [True, False]
