"""Processes that are restricted, and systems that are not supported."""

import ctypes
import os

import pytest
from helpers import DIGITS, run_python

GET_MDWE = 66
WITHOUT_WRITABLE_CODE = """
import ctypes, sys
assert ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0  # PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN
sys.argv = ["scenarios.py", sys.argv[1], "ai_edge_litert"]
from robustness.scenarios import LARGE, sample
model = sample(LARGE)
interpreter = model.open()
for _ in range(20):
    model.check(interpreter)
print("numba" in sys.modules)
"""
UNSUPPORTED = """
import sys, platform
import numpy as np
import delegate
{disguise}
from delegate import *
for use in Delegate, lambda: Delegate("CpuRef"), lambda: load(Graph(), "CpuAcc"):
    try:
        use()
    except BackendUnavailableError as error:
        print(error)
"""


@pytest.mark.skipif(ctypes.CDLL(None).prctl(GET_MDWE, 0, 0, 0, 0) < 0, reason="the kernel has no PR_SET_MDWE")
def test_a_process_that_may_not_make_memory_executable(backend, tmp_path, request):
    environment = {**os.environ, "DELEGATE_CACHE_DIR": str(tmp_path), "NUMBA_NUM_THREADS": "2"}
    for _cold_and_warm in range(2):
        assert run_python(WITHOUT_WRITABLE_CODE, backend, env=environment, cwd=request.path.parents[1]) == "False\n"


@pytest.mark.parametrize(
    ("disguise", "described"),
    [("platform.machine = lambda: 'riscv64'", "linux on riscv64"), ("sys.platform = 'darwin'", "darwin on")],
)
def test_a_system_that_is_not_supported_gets_a_clear_error(disguise, described):
    errors = run_python(UNSUPPORTED.format(disguise=disguise), DIGITS).splitlines()
    assert [f"needs 64-bit Linux on x86-64 or Arm, and this is 64-bit {described}" in x for x in errors] == [True] * 3
