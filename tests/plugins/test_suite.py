"""The conformance suite and `verify`, as a plugin's author meets them."""

import shlex
from importlib.metadata import distribution

import numpy as np
import pytest
from helpers import FLOAT, OnlyAdd, X, add, sandwich_graph, sandwich_model

from delegate import BackendWarning, ExecutionError, Graph, ops, tools
from delegate.backend import Support
from delegate.cli.main import execute
from delegate.testing import DeclinedError, Model, all_cases, verify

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


class Flushing(OnlyAdd):
    """It makes 0 of NaN and infinity."""

    name = "Flushing"

    def compile(self, graph):
        workload = super().compile(graph)
        run = workload.run
        workload.run = lambda inputs, outputs: run(
            [np.where(np.isfinite(x), x, 0 * np.ones_like(x)) for x in inputs], outputs
        )
        return workload


class Crashing(OnlyAdd):
    name = "Crashing"

    def compile(self, graph):
        def crash(inputs, outputs):
            raise KeyError("lost")

        workload = super().compile(graph)
        workload.run = crash
        return workload


class Honest(Flushing):
    name, preserves_nan_and_infinity = "Honest", False


class StillWrong(Wrong):
    name, preserves_nan_and_infinity = "StillWrong", False


@pytest.fixture(autouse=True)
def _faulty(register):
    for backend in (Idle, Raising, Wrong, Flushing, Crashing, Honest, StillWrong):
        register(backend)


@pytest.mark.parametrize(
    ("name", "passes", "lines"),
    [
        ("OnlyAdd", True, ["*OnlyAdd computed [1-9]* nodes and declined [1-9]*", "*[0-9]  it only adds"]),
        ("Idle", False, ["*[0-9]  … is too hard", "FAILED: Idle computed no node*"]),
        ("Raising", False, ["*the support check of Raising raised KeyError*"]),
        ("Wrong", False, ["Wrong: node *, ADD *, is wrong in run 0: * elements differ; at *"]),
        ("Flushing", False, ["*ADD * is wrong in run 0*", "*set `preserves_nan_and_infinity = False`."]),
        ("Honest", True, ["Left out, as Honest does not preserve NaN and infinity: [1-9]* ADD*"]),
        ("StillWrong", False, ["*ADD * is wrong in run 0*"]),
    ],
)
def test_the_suite_from_another_project(pytester, name, passes, lines):
    command = f"-p delegate.testing.plugin --pyargs delegate.testing.conformance --backend {name} -x --tb=short"
    result = pytester.runpytest(*command.split(), "-k", "(add or shape) and float32 or float_arithmetic-ADD")
    assert result.ret == (pytest.ExitCode.OK if passes else pytest.ExitCode.TESTS_FAILED)
    result.stdout.fnmatch_lines(lines)
    assert ("preserves_nan_and_infinity" in result.stdout.str()) == (name == "Flushing")


@pytest.mark.parametrize(("name", "tests"), [("Wrong", "test_case and add and float32"), ("Raising", "test_generated")])
def test_a_failure_is_short_and_says_how_to_repeat_it(pytester, name, tests):
    command = f"-p delegate.testing.plugin --pyargs delegate.testing.conformance --backend {name} -x -r N"
    lines = pytester.runpytest(*command.split(), "-k", tests).outlines
    start, end = (next(n for n, line in enumerate(lines) if text in line) for text in ("FAILURES", "To run it again"))
    assert end - start < 15
    again = pytester.runpytest(*shlex.split(lines[end + 1])[1:])
    again.assert_outcomes(failed=1)
    assert lines[start + 2] in again.outlines


@pytest.mark.parametrize(
    ("name", "case", "line"),
    [
        ("Wrong", "float_arithmetic-ADD", "t* = Add(*t0*, finite=True)"),
        ("Crashing", "add_n-float32", "*test_suite.py*in crash"),
        ("OnlyAdd", "add_n-float32", "* OnlyAdd computed 1 node and declined 0 *"),
    ],
    ids=["attributes", "traceback", "count"],
)
def test_what_one_written_case_shows(pytester, name, case, line):
    command = f"-p delegate.testing.plugin --pyargs delegate.testing.conformance --backend {name} --case {case}"
    pytester.runpytest(*command.split()).stdout.fnmatch_lines([line])


def test_verify_says_what_it_left_out(tmp_path, capsys):
    x = np.where(X == 2, np.float32("nan"), X)
    with pytest.raises(AssertionError):
        verify(sandwich_graph(), "Flushing", fallback=True, inputs={"x": x})
    with pytest.warns(UserWarning, match="does not preserve NaN and infinity: Add 'first'"):
        verify(sandwich_graph(), "Honest", fallback=True, inputs={"x": x})
    with pytest.raises(AssertionError, match="5 of 6 elements differ"):
        verify(sandwich_graph(), "StillWrong", fallback=True, inputs={"x": x + 1})
    (model := tmp_path / "model.tflite").write_bytes(sandwich_model().serialize())
    np.save(tmp_path / "x.npy", x)
    assert not tools.verify(tools.prepare(model, x), "Flushing").ok
    assert execute(["verify", str(model), str(tmp_path / "x.npy"), "--backend", "Honest"]) == 0
    assert "does not preserve NaN and infinity: node 0 (ADD), node 2 (ADD)." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("Raising", 1, "Raising FAILED: the support check of Raising raised KeyError"),
        ("Crashing", 2, "; --option logging-severity=debug shows the traceback"),
    ],
)
def test_the_verify_command_fails_if_a_backend_raises(tmp_path, capsys, name, status, message):
    x = (model := Model()).input((4,), FLOAT)
    add(model, x, x)
    (path := tmp_path / "model.tflite").write_bytes(model.serialize())
    assert execute(["verify", str(path), "--backend", name, "--shape", "8"]) == status
    printed = "".join(capsys.readouterr())
    assert message in printed
    assert "matches" not in printed
    assert "--shape" not in printed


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
