"""What real devices need: partitions of their choice, tensors that stay, an orderly end, and contained faults."""

import gc
import importlib
import os

import numpy as np
import pytest
from helpers import DIGITS, FLOAT, OnlyAdd, X, add, run_python, sandwich_graph, sandwich_model

import delegate
from delegate import (
    BackendError,
    BackendWarning,
    Delegate,
    ExecutionError,
    Graph,
    Quantization,
    UnsupportedError,
    ops,
    tools,
)
from delegate.backend import Support, Tolerance, TooLargeError
from delegate.testing import Kind, Model, open_interpreter, verify
from delegate.testing.runner import invoke
from delegate_backends.cpuref.interpreter import Interpreter

FOUR_TIMES = (4 * X).ravel().tolist()


@pytest.fixture
def npu(register):
    """Registers OnlyAdd as Npu, with other methods."""
    return lambda **methods: register(type("Npu", (OnlyAdd,), {"name": "Npu", **methods}))


def doublings(*names):
    graph = Graph()
    x = graph.input("x", X.shape, "float32")
    for name in names:
        x = graph.apply(ops.Neg(), x, name=name) if name == "-" else graph.apply(ops.Add(), x, x, name=name)
    graph.output("y", x)
    return graph


def stages(network):
    return [(stage.backend, "".join(node.name for node in stage.nodes)) for stage in network.stages]


def through_tflite(model, ours, host):
    interpreter = open_interpreter(model.serialize(), ours, host)
    interpreter.allocate_tensors()
    return invoke(interpreter, [X])[0].ravel().tolist()


def compile_unless(problem_with):
    def compile(self, graph):
        if problem := problem_with([node.name for node in graph.nodes]):
            raise problem
        return Interpreter(graph)

    return compile


def test_a_partition_that_is_too_large_is_split_and_a_node_that_is_moves_on(npu):
    npu(compile=compile_unless(lambda names: (len(names) > 2 or "e" in names) and TooLargeError("no room")))
    network = delegate.load(doublings(*"abcdef"), ["Npu", "CpuRef"])
    assert stages(network) == [("Npu", "ab"), ("Npu", "cd"), ("CpuRef", "e"), ("Npu", "f")]
    assert [each.reasons for each in network.placements.values() if each.reasons] == [{"Npu": "no room"}]
    np.testing.assert_array_equal(network.run({"x": X})["y"], 64 * X)
    with pytest.raises(UnsupportedError, match=r"no room \(Npu, compiling Add 'e'\)"):
        delegate.load(doublings(*"abcdef"), ["Npu"])


def at_least_two(self, graph):
    return Support.yes() if len(graph.nodes) > 1 else Support.no("too small")


def test_a_partition_that_is_not_worthwhile_moves_on_alone(npu):
    npu(worthwhile=at_least_two)
    assert stages(delegate.load(doublings(*"ab-c"), ["Npu", "CpuRef"])) == [("Npu", "ab"), ("CpuRef", "-c")]
    assert stages(delegate.load(doublings("a"), ["Npu"])) == [("Npu", "a")]  # nothing else could run it


@pytest.mark.parametrize("others", [[], ["CpuRef"]])
def test_through_tflite_it_may_stay_with_the_interpreter(npu, host, others):
    npu(worthwhile=at_least_two)
    model = Model()
    x = model.input(X.shape, FLOAT)
    x = add(model, *[add(model, x, x)] * 2)
    add(model, *[model.op("NEG", [x], FLOAT)] * 2)
    for tensor in model.tensors:
        tensor.shape = X.shape
    ours = Delegate(["Npu", *others])
    assert through_tflite(model, ours, host) == (-8 * X).ravel().tolist()
    assert [node.backend for node in ours.report()] == ["Npu", "Npu", *(others or [None]) * 2]
    assert ours.report()[3].reasons == {"Npu": "too small"}


def test_a_fault_in_compile_costs_only_that_partition(npu, host):
    npu(compile=compile_unless(lambda names: names[0] in ("last", "t4") and KeyError("tile")))
    with pytest.warns(BackendWarning, match="Npu failed to compile Add 'last': unexpected KeyError: 'tile'"):
        network = delegate.load(sandwich_graph(), ["Npu", "CpuRef"])
    assert stages(network) == [("Npu", "first"), ("CpuRef", "flatlast")]
    ours = Delegate(["Npu", "CpuRef"])
    with pytest.warns(BackendWarning, match="Npu failed to compile Add 't4'"):
        assert through_tflite(sandwich_model(), ours, host) == FOUR_TIMES
    assert [node.backend for node in ours.report()] == ["Npu", "CpuRef", "CpuRef"]
    with pytest.raises(BackendError, match=r"'tile' \(Npu, compiling Add 'last'\)"):
        delegate.load(doublings("last"), ["Npu"])


@pytest.mark.parametrize(("fault", "kind"), [(TimeoutError, BackendError), (ExecutionError, ExecutionError)])
def test_a_fault_in_run_names_the_backend_and_the_nodes(npu, host, fault, kind):
    class Hanging(Interpreter):
        def run(self, inputs, outputs):
            raise fault("no answer")

    npu(compile=lambda self, graph: Hanging(graph))
    with pytest.raises(kind, match=r"no answer \(Npu, running the 4 nodes from Add 'a' to Add 'd'\)") as raised:
        delegate.load(doublings(*"abcd"), ["Npu"]).run({"x": X})
    assert isinstance(raised.value.__cause__, fault)
    with pytest.raises(RuntimeError, match=r"no answer \(Npu, running Add 't1'\)"):
        through_tflite(sandwich_model(), Delegate(["Npu"]), host)


def test_the_report_shows_the_accuracy_of_the_backend_that_has_the_node(npu, host):
    npu(
        stated_accuracy=lambda self, node: Tolerance(relative=1e-3),
        compile=compile_unless(lambda names: "t4" in names and TooLargeError("no room")),
    )
    ours = Delegate(["Npu", "CpuRef"])
    through_tflite(sandwich_model(), ours, host)
    assert [node.accuracy for node in ours.report()] == ["within 0.001 of each value", "", ""]
    assert str(ours.report()[0]).endswith("Npu, within 0.001 of each value")


@pytest.fixture
def events(npu):
    """What happens to the instances of Npu and to their workloads, with nothing left to the collector of cycles."""
    events = []

    class Closing(Interpreter):
        def close(self):
            events.append("workload closed")

    npu(compile=lambda self, graph: Closing(graph), close=lambda self: events.append("backend closed"))
    gc.disable()
    yield events
    gc.enable()


@pytest.mark.parametrize("way", ["with", "del"])
def test_a_network_closes_its_workloads_and_then_its_backends(events, way):
    network = delegate.load(sandwich_graph(), ["Npu", "CpuRef"])
    assert (network.run({"x": X})["y"].tolist(), events) == (FOUR_TIMES, [])
    if way == "with":
        with network:
            pass
        network.close()
        with pytest.raises(ExecutionError, match="closed"):
            network.run({"x": X})
    else:
        del network
    assert events == ["workload closed", "workload closed", "backend closed"]


def test_an_interpreter_does_so_when_it_goes(events, host):
    ours = Delegate(["Npu"])
    assert through_tflite(sandwich_model(), ours, host) == FOUR_TIMES
    assert events == ["workload closed", "workload closed", "backend closed"]
    del ours  # which has an instance of its own
    assert events[3:] == ["backend closed"]


def test_the_end_of_the_process_closes_but_that_of_a_forked_child_does_not():
    source = """
import os, sys, delegate
from helpers import OnlyAdd, sandwich_graph
OnlyAdd.close = lambda self: print("closed")
delegate.register_backend(OnlyAdd)
network = delegate.load(sandwich_graph(), ["OnlyAdd", "CpuRef"])
os.wait() if os.fork() else sys.exit()
"""
    assert run_python(source, cwd=os.path.dirname(os.path.dirname(__file__))).split() == ["closed"]


@pytest.mark.usefixtures("examples")
def test_tensors_stay_on_the_device_unless_the_host_needs_them(monkeypatch):
    graph, kind = Graph(), Kind.of("int8")
    x = graph.input("x0", (1, 32), "int8", kind.quantization)
    for layer in range(4):
        weights = graph.constant(kind.random((32, 32), np.random.default_rng(layer)), "int8", Quantization(0.002))
        x = graph.apply(ops.FullyConnected(), x, weights)
        if layer % 2:
            graph.output(str(layer), x)
    memory = {"edge_memory_kib": 2}
    network, transfers = delegate.load(graph, ["EdgeNpu"], **memory), []
    assert len(network.stages) == 4
    verify(graph, "EdgeNpu", **memory)
    for way in ("upload", "download"):
        monkeypatch.setattr(
            importlib.import_module("toy_npu.backend").ToyBuffer, way, lambda *_, way=way: transfers.append(way)
        )
    network.run({"x0": np.zeros((1, 32), np.int8)})
    assert transfers == ["upload", "download", "download"]


@pytest.mark.usefixtures("examples")
def test_the_example_runs_a_model_in_several_partitions_and_passes_verify():
    explanation = tools.explain(DIGITS, "EdgeNpu", edge_memory_kib=8)
    assert len(explanation.partitions) > 1
    (result,) = tools.verify(DIGITS, "EdgeNpu", edge_memory_kib=8).backends
    assert result.ok
    assert result.judged_alone == result.placement["EdgeNpu"] >= result.stated_accuracy["within 1 step"] > 0
