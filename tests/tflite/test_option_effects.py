"""What the options do, through an interpreter and through `load`."""

import gc
import json
import os
from pathlib import Path

import pytest
from helpers import DIGITS, FLOAT, X, add, run_python, sandwich_graph, sandwich_model

import delegate
from delegate.testing import Kind, Model, open_interpreter
from delegate.testing.runner import invoke

pytestmark = pytest.mark.usefixtures("register")


@pytest.fixture(params=["interpreter", "load"])
def run(request, host):
    """Runs the sandwich twice, and gives the backend of each node."""

    def through_interpreter(backends, **options):
        ours = delegate.Delegate(backends, **options)
        interpreter = open_interpreter(sandwich_model().serialize(), ours, host)
        interpreter.allocate_tensors()
        assert [invoke(interpreter, [X])[0].tolist() for _ in range(2)] == [[0, 4, 8, 12, 16, 20]] * 2
        return [node.backend for node in ours.report()]

    def through_load(backends, **options):
        network = delegate.load(sandwich_graph(), backends, **options)
        assert [network.run({"x": X})["y"].tolist() for _ in range(2)] == [[0, 4, 8, 12, 16, 20]] * 2
        return [placement.backend.name for placement in network.placements.values()]

    return through_interpreter if request.param == "interpreter" else through_load


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exclude_ops": "cpuref:add"}, ["OnlyAdd", "CpuRef", "OnlyAdd"]),
        ({"exclude_nodes": "CpuRef:2"}, ["CpuRef", "CpuRef", "OnlyAdd"]),
        ({"exclude_nodes": "CpuRef:0-0,OnlyAdd:1-2"}, ["OnlyAdd", "CpuRef", "CpuRef"]),
    ],
)
def test_exclusion_from_one_backend(run, options, expected):
    assert run(["CpuRef", "OnlyAdd"], **options) == expected


@pytest.mark.parametrize("options", [{"exclude_ops": "RESHAPE"}, {"exclude_nodes": [1]}, {"exclude_nodes": "t3"}])
def test_exclusion_from_all_backends_leaves_a_node_to_the_interpreter(backend, host, options):
    ours = delegate.Delegate([backend], **options)
    interpreter = open_interpreter(sandwich_model().serialize(), ours, host)
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X])[0].tolist() == [0, 4, 8, 12, 16, 20]
    assert [node.backend for node in ours.report()] == [backend, None, backend]
    assert ours.report()[1].reasons == {backend: f"excluded by {next(iter(options)).replace('_', '-')}"}


def test_a_node_that_would_be_folded_can_be_excluded(host):
    model = Model()
    x = model.input((2, 3), FLOAT)
    shape = model.op("RESHAPE", [model.constant([[3, 2]]), model.constant([2])], Kind.of("int32"))
    shape.shape = (2,)
    model.op("RESHAPE", [add(model, x, x), shape], FLOAT)
    ours = delegate.Delegate(["CpuRef"], exclude_nodes="0")
    interpreter = open_interpreter(model.serialize(), ours, host)
    interpreter.allocate_tensors()
    assert invoke(interpreter, [X])[0].tolist() == [[0, 2], [4, 6], [8, 10]]
    assert [node.backend for node in ours.report()] == [None, "CpuRef", "CpuRef"]


@pytest.mark.parametrize("target", ["3", "no such name"])
def test_excluding_a_node_that_is_not_there_is_an_error(run, target):
    with pytest.raises((RuntimeError, delegate.OptionError), match=f"'{target}' is not the name or the number"):
        run(["CpuRef"], exclude_nodes=target)


def test_serialize_to_dot(run, tmp_path):
    run(["OnlyAdd", "CpuRef"], serialize_to_dot=tmp_path / "graph.dot")
    dot = (tmp_path / "graph.dot").read_text(encoding="utf-8").lower()
    assert (dot.count("add · onlyadd"), dot.count("reshape · cpuref"), dot.count("float32[6]")) == (2, 1, 3)


def test_debug_data_prints_every_node_of_every_run(run, backend, capsys):
    run([backend], debug_data="true")
    records = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert [(record["shape"], record["max"]) for record in records] == [([2, 3], 10), ([6], 10), ([6], 20)] * 2
    assert records[0]["data"] == (2 * X).tolist()


@pytest.mark.parametrize("option", ["enable-internal-profiling", "gpu-enable-profiling"])
def test_profiling_prints_totals_at_the_end(run, backend, capsys, option):
    run([backend], **{option: "true"})
    gc.collect()
    title, _, *steps = capsys.readouterr().err.splitlines()
    assert title == "multidelegate profile"
    assert {(calls, where) for calls, _, where, *_ in map(str.split, steps)} == {("2", backend)}


LOGGED = """
import sys, delegate
from ai_edge_litert.interpreter import Interpreter
sys.stderr = sys.stdout
ours = delegate.Delegate("CpuRef", logging_severity=sys.argv[2])
Interpreter(sys.argv[1], experimental_delegates=[ours]).allocate_tensors()
"""


@pytest.mark.parametrize(
    ("severity", "levels"), [("error", set()), ("info", {"INFO:"}), ("trace", {"INFO:", "DEBUG:"})]
)
def test_logging_severity(severity, levels):
    assert {line.split()[1] for line in run_python(LOGGED, DIGITS, severity).splitlines()} == levels


CACHED = """
import sys, delegate
from helpers import X, sandwich_graph
network = delegate.load(sandwich_graph(), sys.argv[1], cached_network_filepath="net", save_cached_network=sys.argv[2])
assert network.run({"x": X})["y"].tolist() == [0, 4, 8, 12, 16, 20]
"""


def test_a_cached_network_spares_a_cold_machine_all_compiling(backend, tmp_path):
    def entries_written(folder, save):
        environment = {**os.environ, "DELEGATE_CACHE_DIR": folder, "PYTHONPATH": str(Path(__file__).parents[1])}
        run_python(CACHED, backend, save, cwd=tmp_path, env=environment)
        return len(list((tmp_path / folder).glob("*.entry")))

    assert entries_written("first", save=True) > 0 or backend != "CpuAcc"
    assert entries_written("second", save=False) == 0


@pytest.mark.parametrize("keep", [None, 0, 10, -1], ids=["missing", "empty", "truncated", "another version"])
def test_a_cached_network_that_cannot_be_read_is_a_warning(run, tmp_path, keep):
    path = tmp_path / "net"
    if keep is not None:
        run(["CpuRef"], cached_network_filepath=path, save_cached_network=True)
        path.write_bytes(path.read_bytes()[:keep])
    with pytest.warns(UserWarning, match="the cached network .*net is not used"):
        run(["CpuRef"], cached_network_filepath=path)


@pytest.mark.parametrize("option", ["serialize_to_dot", "cached_network_filepath"])
def test_a_file_that_cannot_be_written_is_named(run, tmp_path, option):
    options = {option: tmp_path / "absent" / "file", "save_cached_network": option != "serialize_to_dot"}
    with pytest.raises((RuntimeError, delegate.OptionError), match=r"cannot write .*absent/file: No such file"):
        run(["CpuRef"], **options)
