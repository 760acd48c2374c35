"""No kernel touches memory outside its tensors."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.only_on("CpuAcc"), pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")]

SHARES = 4
CASES = """
for case in all_cases()[{share}::{shares}]:
    check_case(case)
"""
# Moves one kind of buffer by an element, in the last kernel of a convolution with padding.
STRAY = """
from delegate_backends.cpuacc.codegen.vector import Address

def straying(program, blocks, *rest, side):
    arguments = blocks[-1].steps[-1].arguments
    for index, x in enumerate(arguments):
        if isinstance(x, Address):
            kind = "temporary" if x.storage.data is None else "constant"
            kind = "output" if x.storage in program.outputs else kind
            arguments[index] = x._replace(nbytes=x.nbytes + {shift} * (kind == "{kind}"))
    return plain(program, blocks, *rest, side=side)

plain, guards.GuardedLinker = guards.GuardedLinker, straying
with guards.guards("{side}"):
    guards.check(next(case for case in all_cases() if case.name == "conv_2d-float32-first_layer").model(), "CpuAcc")
"""


def run(source):
    imports = "from cpuacc import guards\nfrom cpuacc.guards import check_case\nfrom delegate.testing import all_cases"
    command = [sys.executable, "-c", imports + source]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


@pytest.mark.parametrize("share", range(SHARES))
def test_cases_stay_between_guard_pages(share):
    done = run(CASES.format(share=share, shares=SHARES))
    assert done.returncode == 0, f"{done.stdout.splitlines()[-1:]}\n{done.stderr}"


@pytest.mark.parametrize(
    ("kind", "side", "shift"), [("output", "end", 4), ("temporary", "start", -4), ("constant", "end", 4)]
)
def test_the_guards_catch_one_element(kind, side, shift):
    done = run(STRAY.format(kind=kind, side=side, shift=shift))
    assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS), done.stderr
