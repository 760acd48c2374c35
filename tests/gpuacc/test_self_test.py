"""Faults are planted in the text of kernels, as a driver's compiler might have them."""

import dataclasses

import pytest
from gpuacc.devices import KINDS, disguised

from delegate_backends.gpuacc import discovery, self_test
from delegate_backends.gpuacc.device import programs as compiler

pytestmark = pytest.mark.only_on("GpuAcc")


@pytest.fixture
def examined(monkeypatch, tmp_path):
    """What the one check of a subject makes of a device that compiles `wrong` where it reads `right`."""
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))
    build = compiler.Compiler.build

    def examine(subject, right, wrong, **target):
        device = dataclasses.replace(disguised(target), faults=())
        monkeypatch.setattr(self_test, "CHECKS", [check for check in self_test.CHECKS if check.subject == subject])
        monkeypatch.setattr(compiler.Compiler, "build", lambda self, text: build(self, text.replace(right, wrong)))
        return discovery.tested(device)

    return examine


@pytest.mark.parametrize(
    ("subject", "right", "wrong"),
    [
        ("integer arithmetic", "clz(", "popcount("),
        ("the rounding of floats", "rint(", "round("),
        ("transcendental functions", "= tanh(", "= 1.001f * tanh("),
    ],
)
def test_a_fault_without_a_cure_is_a_refusal_that_names_it(examined, subject, right, wrong):
    assert examined(subject, right, wrong).endswith(f"fails the self-test of {subject}")


@pytest.mark.parametrize(
    ("subject", "right", "wrong", "target", "cure"),
    [
        ("long loops", "step < STEPS;", "step < STEPS && step < 65535;", {"step_limit": 1 << 18}, {"step_limit": 4096}),
        (
            "division and square roots",
            "= sqrt(",
            "= 1.0000002f * sqrt(",
            {"divides_exactly": True},
            {"divides_exactly": False},
        ),
        ("float64", "const double", "no such type", {"has_doubles": True}, {"has_doubles": False}),
        ("work-groups", "get_local_id(0)", "(get_local_id(0) & ~1)", KINDS["gpu"], {"group_limit": 1}),
        ("chains", "EACH_MEMBER(RUN_MEMBER)", "RUN_MEMBER(1) RUN_MEMBER(0)", KINDS["gpu"], {"runs_chains": False}),
        ("integer dot products", "dot_4x8packed_ss_int", "missing", {"dot_product": "khr"}, {"dot_product": ""}),
    ],
)
def test_a_fault_with_a_cure_is_worked_around(examined, subject, right, wrong, target, cure):
    device = examined(subject, right, wrong, **target)
    assert device.faults == (subject,)
    assert device.target == disguised({**target, **cure}).target


def test_the_verdict_is_kept_for_that_driver_alone(examined, monkeypatch):
    device = disguised()
    refusal = examined("the rounding of floats", "rint(", "round(")
    monkeypatch.setattr(self_test, "CHECKS", [])
    assert discovery.tested(device) == refusal
    monkeypatch.setattr(device.compiler, "identity", "a newer driver")
    assert discovery.tested(device).faults == ()
