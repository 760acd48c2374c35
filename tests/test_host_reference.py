"""On Arm, CpuRef judges the few models for which LiteRT's reference kernels differ from x86's."""

import re

import pytest

from delegate import tools
from delegate.checking.host_reference import differs_on_arm
from delegate.testing import all_cases
from delegate.testing.runner import check

pytestmark = pytest.mark.only_on("CpuAcc")

CASES = {x.name: x for x in all_cases() if re.match("gelu|basic_lstm|fake_quant|concatenation|resize_bil", x.name)}
DIFFERING = [
    "gelu-int16",
    "basic_lstm-uint8",
    "fake_quant",
    "concatenation_that_rescales",
    "resize_bilinear-uint8-half_pixel_centers",
]


def test_only_five_cases_differ():
    assert {name for name, case in CASES.items() if differs_on_arm(case.model().serialize())} == set(DIFFERING)


@pytest.mark.parametrize("name", DIFFERING)
def test_cpuref_judges_them_on_arm(monkeypatch, tmp_path, name):
    model = CASES[name].model()
    monkeypatch.setattr("delegate.checking.host_reference.platform", type("Arm", (), {"machine": lambda: "aarch64"}))
    check(model, "CpuAcc")
    (tmp_path / "model.tflite").write_bytes(model.serialize())
    verification = tools.verify(tmp_path / "model.tflite", "CpuAcc")
    assert (verification.ok, verification.reference) == (True, "CpuRef")
