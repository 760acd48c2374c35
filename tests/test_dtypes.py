"""A program's ml_dtypes may be old, or absent."""

import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT, run_python

from delegate.testing import Model, all_cases

PROGRAM = """
import sys
sys.modules["ml_dtypes"] = None
import delegate
from ai_edge_litert.interpreter import Interpreter
ours = delegate.Delegate("CpuAcc")
interpreter = Interpreter(sys.argv[1], experimental_delegates=[ours])
interpreter.allocate_tensors()
interpreter.invoke()
print(*ours.report(), sep="\\n")
"""


def report_without_ml_dtypes(case_name, folder):
    (case,) = (case for case in all_cases() if case.name == case_name)
    (folder / "model.tflite").write_bytes(case.model().serialize())
    return run_python(PROGRAM, folder / "model.tflite")


@pytest.mark.parametrize("case", ["fully_connected_scheme-int8x4", "fully_connected_scheme-int8x2"])
def test_a_type_that_is_lacking_stays_with_the_interpreter(tmp_path, case):
    assert "needs the package ml_dtypes" in report_without_ml_dtypes(case, tmp_path)


def test_fast_math_needs_no_ml_dtypes(tmp_path):
    model = Model()
    x, weights = model.input((32, 64), FLOAT), model.random_constant((64, 64), FLOAT)
    model.op("FULLY_CONNECTED", [x, weights, None], FLOAT, schema.FullyConnectedOptionsT())
    (tmp_path / "model.tflite").write_bytes(model.serialize())
    program = "import sys; sys.modules['ml_dtypes'] = None; from delegate import tools; "
    program += "print(tools.compile(*sys.argv[1:], target='amx', enable_fast_math=True))"
    assert "'CpuAcc': 1" in run_python(program, tmp_path / "model.tflite", tmp_path / "network")
