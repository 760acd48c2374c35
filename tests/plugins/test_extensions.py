"""Patterns, custom ops and options that a backend brings."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from helpers import FLOAT, Absent, OnlyAdd, X, add, sandwich_graph

import delegate
from delegate import BackendWarning, Delegate, Graph, OptionError, Options, UnsupportedError, ops, tools
from delegate.backend import Support, create_backend
from delegate.errors import BackendUnavailableError
from delegate.testing import Model, open_interpreter, verify
from delegate.testing.runner import invoke

pytestmark = pytest.mark.usefixtures("examples")


class MultiplyAdd(OnlyAdd):
    """Takes Add(Mul(a, b), c), and nothing else."""

    name = "MultiplyAdd"

    def supports(self, node):
        return Support.no("only as part of a multiply-add")

    def match(self, node, producers):
        product = producers.get(node.inputs[0])
        return (node, product) if isinstance(node.op, ops.Add) and product and isinstance(product.op, ops.Mul) else ()

    def compile(self, graph):
        assert [node.op.name for node in graph.nodes] == ["Mul", "Add"]
        return super().compile(graph)


def swishes(count, export_gate=False):
    graph = Graph()
    x = graph.input("x", (2, 3), "float32")
    for _ in range(count):
        gate = graph.apply(ops.Logistic(), x)
        x = graph.apply(ops.Mul(), x, gate)
    graph.output("y", x)
    if export_gate:
        graph.output("gate", gate)
    return graph


def stages(graph, backends, **options):
    return [(stage.backend, len(stage.nodes)) for stage in delegate.load(graph, backends, **options).stages]


def run(model, ours, host):
    for tensor in model.tensors:
        tensor.shape = tensor.shape or X.shape
    interpreter = open_interpreter(model.serialize(), ours, host)
    interpreter.allocate_tensors()
    return invoke(interpreter, [X])


def test_each_match_is_one_workload():
    assert stages(swishes(2), ["SwishUnit"]) == [("SwishUnit", 2), ("SwishUnit", 2)]
    verify(swishes(2), "SwishUnit")


def test_a_match_is_dropped_if_an_inner_result_is_needed():
    assert stages(swishes(2, export_gate=True), ["SwishUnit", "CpuRef"]) == [("SwishUnit", 2), ("CpuRef", 2)]


def test_a_match_yields_to_preference_and_to_exclusion():
    assert stages(swishes(1), ["CpuRef", "SwishUnit"]) == [("CpuRef", 2)]
    assert stages(swishes(1), ["SwishUnit", "CpuRef"], exclude_ops="SwishUnit:Logistic") == [("CpuRef", 2)]


def test_a_match_waits_for_all_its_inputs(register):
    register(MultiplyAdd)
    graph = Graph()
    x = graph.input("x", (2, 3), "float32")
    graph.output("y", graph.apply(ops.Add(), graph.apply(ops.Mul(), x, x), graph.apply(ops.Neg(), x)))
    assert stages(graph, ["MultiplyAdd", "CpuRef"]) == [("CpuRef", 1), ("MultiplyAdd", 2)]
    verify(graph, "MultiplyAdd", fallback=True)


@pytest.mark.parametrize("backends", [["MultiplyAdd"], ["MultiplyAdd", "CpuRef"]])
@pytest.mark.parametrize("reader", [None, "NEG", "SHAPE", "output"])
def test_a_pattern_through_tflite(register, host, backends, reader):
    """Between the two nodes lies another that the second needs, which is where a host would cut a partition."""
    register(MultiplyAdd)
    model = Model()
    x = model.input(X.shape, FLOAT)
    product = model.op("MUL", [x, x], FLOAT, schema.MulOptionsT())
    model.outputs = [add(model, product, model.op("NEG", [x], FLOAT))]
    if reader == "SHAPE":
        options = schema.ShapeOptionsT(outType=schema.TensorType.INT32)
        model.outputs.append(model.op("SHAPE", [product], FLOAT.of("int32"), options))
        model.outputs[-1].shape = (2,)
    elif reader:
        model.outputs.append(product if reader == "output" else model.op(reader, [product], FLOAT))
    ours = Delegate(backends)
    np.testing.assert_array_equal(run(model, ours, host)[0], X * X - X)
    other = backends[1] if backends[1:] else None
    dropped = reader and not (reader == "SHAPE" and other)  # within one partition, SHAPE is a constant
    expected = [other] * 3 if dropped else ["MultiplyAdd", other, "MultiplyAdd"]
    assert [node.backend for node in ours.report()[:3]] == expected
    assert bool(ours.report()[0].reasons) == bool(dropped)


def custom_model(options, version=1):
    model = Model()
    x = model.input(X.shape, FLOAT)
    model.op("Swish", [add(model, x, x)], FLOAT, bytes(flexbuffers.Dumps(options)), version)
    return model


def test_a_custom_op_that_the_host_lacks(host):
    ours = Delegate(["SwishUnit", "CpuRef"])
    (result,) = run(custom_model({"beta": 0.25}), ours, host)
    np.testing.assert_allclose(result, 2 * X / (1 + np.exp(-X / 2)), rtol=1e-6)
    assert [node.backend for node in ours.report()] == ["CpuRef", "SwishUnit"]


def test_a_custom_op_has_versions(host):
    alone = Model()
    alone.op("Swish", [alone.input(X.shape, FLOAT)], FLOAT, bytes(flexbuffers.Dumps({"slope": 0.0})), version=2)
    np.testing.assert_array_equal(run(alone, Delegate(["SwishUnit"]), host)[0], X / 2)
    (result,) = run(custom_model({"slope": 0.25}, version=2), Delegate(["SwishUnit"]), host)
    np.testing.assert_allclose(result, 2 * X / (1 + np.exp(-X / 2)), rtol=1e-6)
    ours = Delegate(["SwishUnit"])
    with pytest.raises(RuntimeError, match="Swish"):
        run(custom_model({"slope": 0.25}, version=3), ours, host)
    assert "up to version 2, not 3" in ours.report()[1].reasons["SwishUnit"]


def test_a_custom_op_falls_back_to_its_reference_where_the_device_is_absent(register, host):
    register(type("Absent", (Absent,), {"custom_ops": create_backend("SwishUnit", Options()).custom_ops}))
    with pytest.raises(RuntimeError, match="Swish"):  # and that verdict is in the cache
        run(custom_model({"beta": 0.25}), Delegate(["CpuRef"]), host)
    with pytest.warns(BackendWarning, match="plug it in"):
        ours = Delegate(["Absent", "CpuRef"])
    (result,) = run(custom_model({"beta": 0.25}), ours, host)
    np.testing.assert_allclose(result, 2 * X / (1 + np.exp(-X / 2)), rtol=1e-6)


def test_a_custom_op_is_verified_against_its_reference(tmp_path, monkeypatch):
    model, path, example = custom_model({"beta": 0.25}), tmp_path / "swish.tflite", sys.modules["swish_backend"]
    run(model, Delegate(["SwishUnit"]), "ai_edge_litert")  # which fills in the shapes
    path.write_bytes(model.serialize())
    result = tools.verify(path, "SwishUnit")
    assert (result.ok, result.reference, result.backends[0].judged_alone) == (True, "CpuRef", 1)
    monkeypatch.setattr(example.Swish, "reference", lambda self, x: x / (1 + np.exp(-x)))
    assert tools.verify(path, "SwishUnit").backends[0].first_divergence.node.op == "Swish"
    monkeypatch.delattr(example.Swish, "reference")
    with pytest.raises(UnsupportedError, match="Swish cannot be verified"):
        tools.verify(path, "SwishUnit")


def test_a_custom_op_as_a_bare_function_is_an_error_that_says_what_to_write(register):
    example = sys.modules["swish_backend"]
    register(type("Old", (example.SwishUnit,), {"name": "Old", "custom_ops": {"Swish": lambda _: example.Swish(0)}}))
    with pytest.raises(BackendUnavailableError, match=r"'Swish' as CustomOp\(read, newest_version\)"):
        create_backend("Old", Options())


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("SwishUnit", {}, "SwishUnit cannot read this Swish: KeyError"),
        ("SwishUnit", {"exclude_ops": "Swish"}, "excluded"),
        ("CpuRef", {}, "Swish is not supported"),
    ],
)
def test_a_custom_op_is_declined_with_a_reason(host, name, settings, reason):
    ours = Delegate([name], **settings)
    with pytest.raises(RuntimeError, match="Swish"):
        run(custom_model({"gamma": 1}), ours, host)
    assert reason in ours.report()[1].reasons[name]


@dataclass(frozen=True)
class TunedOptions(Options):
    tuned_turbo: bool = False
    tuned_cores: int = 1
    tuned_volts: float = 0.9
    tuned_port: str = "a"


class Tuned(OnlyAdd):
    name = "Tuned"
    options_type = TunedOptions


def test_own_options_are_read_by_the_type_of_their_default(register):
    register(Tuned)
    given = {"backends": "CpuRef,Tuned", "tuned-turbo": "true", "tuned_cores": "4", "tuned-volts": "1.5"}
    options = Options.parse({**given, "number-of-threads": "3"})
    for each in (options, Options.parse(vars(options))):
        own = create_backend("Tuned", each).options
        assert (own.tuned_turbo, own.tuned_cores, own.tuned_volts, own.tuned_port) == (True, 4, 1.5, "a")
        assert own.number_of_threads == 3


def test_own_options_are_checked(register):
    register(Tuned)
    with pytest.raises(OptionError, match="tuned-cores takes a whole number, not 'many'"):
        Delegate(["Tuned"], tuned_cores="many")
    with pytest.raises(OptionError, match="did you mean 'tuned_cores'"):
        Delegate(["Tuned"], tuned_core=2)


def test_own_options_reach_the_backend_through_tflite(host):
    model = Model()
    add(model, *[model.input(X.shape, FLOAT)] * 2)
    with pytest.warns(BackendWarning, match="ToyNpu cannot run this graph.*toy-memory-mib"):
        assert run(model, Delegate(["ToyNpu", "CpuRef"], toy_memory_mib="0"), host)[0].tolist() == (2 * X).tolist()
    assert stages(sandwich_graph(), ["ToyNpu", "CpuRef"], toy_memory_mib=1) == [("ToyNpu", 3)]
