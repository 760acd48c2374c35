"""benchmarks/layers.py can still build and run a layer of each of its families."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "layers.py"


@pytest.mark.only_on("CpuAcc")
def test_each_family_is_drawn_run_and_summed_up():
    pytest.importorskip("onnxruntime")
    numbers = [str(number) for number in range(27)]
    command = [sys.executable, SCRIPT, "--worst", str(len(numbers)), "--only", *numbers]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("--seed 0 --threads 1 --only") == len(numbers)
    assert f"| All | {len(numbers)} |" in done.stdout
