"""Resource variables that several signatures or partitions share give the stock answers, in any order of calls."""

import importlib
import itertools

import numpy as np
import pytest
from tflite import signature_models as models
from tflite.signature_models import WIDTH, load, peek, reset, show, step, train, with_signatures, without_variables

import delegate
from delegate import Delegate, UnsupportedError, tools
from delegate.testing import open_interpreter
from delegate.tflite.run.compiler import SubgraphCompiler
from delegate_backends.cpuref import CpuRef

ALL = step, reset, peek, train, without_variables
PLAIN, WITH_XNNPACK = "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"


def assert_as_stock(content, ours, host, calls=None, resolver=PLAIN, seed=0):
    """`calls` are pairs of a signature and its number of rows. By default they are random."""
    rng = np.random.default_rng(seed)
    interpreters = open_interpreter(content, ours, host, resolver=resolver), open_interpreter(content, resolver=PLAIN)
    names = list(interpreters[0].get_signature_list())
    for name, rows in calls or [(str(rng.choice(names)), 1) for _ in range(40)]:
        if not rng.integers(8):
            for interpreter in interpreters:
                interpreter.allocate_tensors()
                interpreter.reset_all_variables()
        x = rng.integers(-9, 9, (rows, WIDTH)).astype(np.float32)
        actual, expected = (interpreter.get_signature_runner(name)(x=x)["y"] for interpreter in interpreters)
        np.testing.assert_array_equal(actual, expected, name, strict=True)


def left_to_the_host(ours):
    return {(node.subgraph, node.op) for node in ours.report() if not node.backend}


def test_signatures_share_their_variables(backend, host):
    assert_as_stock(with_signatures(*ALL), ours := Delegate(backend), host)
    assert backend == "GpuAcc" or not left_to_the_host(ours)  # it may find so little work not worth the transfers


@pytest.mark.only_on("CpuAcc")
class TestOnCpuAcc:
    def test_a_stateful_layer_with_two_signatures(self, host):
        ours = Delegate(disable_tflite_runtime_fallback=True)
        assert_as_stock(models.stateful_layer(), ours, host)

    @pytest.mark.parametrize("resolver", [PLAIN, WITH_XNNPACK])
    def test_a_signature_that_we_take_in_part_keeps_its_order(self, host, resolver):
        assert_as_stock(with_signatures(*ALL), ours := Delegate(exclude_ops="ABS"), host, resolver=resolver)
        assert left_to_the_host(ours) == {(3, "ABS")}

    @pytest.mark.parametrize("resolver", [PLAIN, WITH_XNNPACK])
    @pytest.mark.parametrize("theirs", [(0,), (1,), (2,), (3,), (0, 3), (1, 2, 3)])
    def test_signatures_take_turns_with_the_host(self, host, theirs, resolver):
        content = with_signatures(*ALL)
        for first in range(4):  # any of them may be the first to run
            ours = Delegate(exclude_nodes=[f"{number}/0" for number in theirs])
            assert_as_stock(content, ours, host, [(ALL[first].__name__, 1), ("peek", 1)], resolver)
        assert_as_stock(content, ours, host, resolver=resolver)
        assert {number for number, op in left_to_the_host(ours) if op == "CALL_ONCE"} == set(theirs)

    def test_the_host_may_give_a_variable_another_shape_and_its_old_one_again(self, host):
        calls = [("step", 1), ("load", 4), ("show", 1), ("show", 1), ("load", 2), ("show", 1), ("load", 1), ("show", 1)]
        calls += [
            ("step", 1),
            ("load", 3),
            ("peek", 1),
            ("step", 1),
            ("load", 2),
            ("reset", 1),
            ("step", 1),
            ("show", 1),
        ]
        content = with_signatures(step, reset, load, show, peek)
        assert_as_stock(content, Delegate(), host, [("show", 1), *calls])
        assert_as_stock(content, ours := Delegate(), host, calls * 2)
        assert {number for number, _ in left_to_the_host(ours)} == {2, 5}  # the last sets the first values

    @pytest.mark.parametrize("resolver", [PLAIN, WITH_XNNPACK])
    @pytest.mark.parametrize("excluded", [(), ("0/0",), ("2/0",)])
    def test_a_first_value_may_be_stored_as_float16(self, host, resolver, excluded):
        content = with_signatures(step, reset, peek, is_float16=True)
        for first in "step", "reset", "peek":
            calls = [(first, 1), ("step", 1), ("peek", 1)]
            assert_as_stock(content, ours := Delegate(exclude_nodes=excluded), host, calls, resolver)
        assert bool(left_to_the_host(ours)) == bool(excluded)

    def test_a_signature_without_call_once_leaves_all_variables_to_the_host(self, host):
        content = with_signatures(step, peek, without_call_once=[peek])
        assert_as_stock(content, ours := Delegate(), host, [("step", 1), ("peek", 1)] * 3)
        assert "subgraph 1 may use them without the same CALL_ONCE" in str(ours.report()[0])

    def test_each_interpreter_has_its_own(self, host):
        ours = Delegate()
        first, second = (open_interpreter(with_signatures(*ALL), ours, host) for _ in range(2))
        zeros = np.zeros((1, WIDTH), np.float32)
        first.get_signature_runner("reset")(x=zeros)
        answers = [each.get_signature_runner("peek")(x=zeros)["y"].tolist() for each in (first, second)]
        assert answers == [[[1, 2, 3]], [[2, 4, 6]]]

    @pytest.mark.parametrize("options", [{}, {"exclude_ops": "ABS"}, {"exclude_nodes": "3/0"}])
    def test_a_warm_start_and_a_compiled_file(self, host, tmp_path, monkeypatch, options):
        (tmp_path / "model.tflite").write_bytes(content := with_signatures(*ALL))
        assert not tools.compile(tmp_path / "model.tflite", tmp_path / "file", **options).needs_python
        with monkeypatch.context() as patch:
            patch.delattr(SubgraphCompiler, "__init__")
            assert_as_stock(content, Delegate(**options), host)
        monkeypatch.delattr(Delegate, "__init__")
        load_delegate = importlib.import_module(f"{host}.interpreter").load_delegate
        library = load_delegate(delegate.library_path(), {"cached-network-filepath": str(tmp_path / "file")})
        assert_as_stock(content, library, host, resolver=WITH_XNNPACK)

    def test_a_cached_claim_compiles_again(self, host, monkeypatch):
        assert_as_stock(with_signatures(*ALL), Delegate(), host, [("step", 1)])
        monkeypatch.delattr("delegate.tflite.run.compiler.judge")
        assert_as_stock(with_signatures(*ALL), ours := Delegate(), host)
        assert not left_to_the_host(ours)


@pytest.mark.only_on("CpuRef")
@pytest.mark.parametrize("period", [2, 3])
@pytest.mark.parametrize("phase", [0, 1])
def test_some_partitions_are_handed_back(host, register, period, phase):
    compilations = itertools.count(phase)

    class Picky(CpuRef):
        name = "Picky"

        def compile(self, graph):
            if next(compilations) % period == 0:
                raise UnsupportedError("not this one")
            return super().compile(graph)

    register(Picky)
    assert_as_stock(with_signatures(*ALL), ours := Delegate("Picky", exclude_ops="ABS"), host, seed=phase)
    assert any("handed back" in str(node) for node in ours.report())
    assert any(node.backend and node.op == "ASSIGN_VARIABLE" for node in ours.report())
