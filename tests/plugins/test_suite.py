"""The conformance suite and `verify`, as a plugin's author meets them."""

from importlib.metadata import distribution

import pytest
from helpers import OnlyAdd, sandwich_graph

from delegate import BackendWarning, ExecutionError, Graph, ops
from delegate.backend import Support
from delegate.testing import DeclinedError, all_cases, verify

all_cases()  # imported here, as pytester forgets the modules that its runs import


class Idle(OnlyAdd):
    name = "Idle"

    def supports(self, node):
        return Support.no(f"{node.name!r} is too hard")


class Raising(OnlyAdd):
    name = "Raising"

    def supports(self, node):
        raise KeyError(node.name)


class Wrong(OnlyAdd):
    name = "Wrong"

    def compile(self, graph):
        nodes = [type(node)(ops.Sub(), node.inputs[:2], node.outputs, node.name) for node in graph.nodes]
        return super().compile(Graph.of(graph.inputs, nodes, graph.outputs))


@pytest.fixture(autouse=True)
def _faulty(register):
    for backend in (Idle, Raising, Wrong):
        register(backend)


@pytest.mark.parametrize(
    ("name", "passes", "lines"),
    [
        ("OnlyAdd", True, ["*OnlyAdd computed [1-9]* nodes and declined [1-9]*", "*[0-9]  it only adds"]),
        ("Idle", False, ["*[0-9]  … is too hard", "FAILED: Idle computed no node*"]),
        ("Raising", False, ["*the support check of Raising raised KeyError*"]),
        ("Wrong", False, ["*output * of run 0*"]),
    ],
)
def test_the_suite_from_another_project(pytester, name, passes, lines):
    command = f"-p delegate.testing.plugin --pyargs delegate.testing.conformance --backend {name} -x --tb=short"
    result = pytester.runpytest(*command.split(), "-k", "(add or shape) and float32")
    assert result.ret == (pytest.ExitCode.OK if passes else pytest.ExitCode.TESTS_FAILED)
    result.stdout.fnmatch_lines(lines)


def test_other_projects_do_not_load_the_pytest_plugin():
    assert not distribution("multidelegate").entry_points.select(group="pytest11")


def test_verify_finds_a_wrong_backend():
    verify(sandwich_graph(), "OnlyAdd", fallback=True)
    with pytest.raises(AssertionError, match="output 'y' of run 0 on Wrong"):
        verify(sandwich_graph(), "Wrong", fallback=True)
    with pytest.raises(BackendWarning, match="support check of Raising"):
        verify(sandwich_graph(), "Raising", fallback=True)


def test_verify_does_not_pass_what_it_did_not_test():
    with pytest.raises(DeclinedError, match="it only adds"):
        verify(sandwich_graph(), "OnlyAdd")
    with pytest.raises(DeclinedError, match="Idle takes no node"):
        verify(sandwich_graph(), "Idle", fallback=True)


def test_verify_finds_valid_indices_or_takes_them(backend):
    graph = Graph()
    table, indices = graph.input("table", (2, 5), "float32"), graph.input("indices", (40,), "int64")
    graph.output("rows", graph.apply(ops.Gather(), table, indices))
    verify(graph, backend)
    with pytest.raises(ExecutionError, match="pass valid `inputs`"):
        verify(graph, backend, inputs={"indices": [2] * 40})
