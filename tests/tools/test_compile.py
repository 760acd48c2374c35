"""`delegate compile`. What its files do in C is tested in tests/native."""

from pathlib import Path

import numpy as np
import pytest
from helpers import DIGITS, sandwich_model
from native.models import RELEASED
from tflite.dynamic_models import accumulator

import delegate
from delegate.testing import open_interpreter
from delegate.tflite.run.compiler import SubgraphCompiler

pytestmark = pytest.mark.only_on("CpuAcc")


def test_it_says_what_it_wrote(command):
    wrote, target, inputs, placement, verdict = command(
        "compile", DIGITS, "-o", "file", "--target", "NEON-dot"
    ).out.splitlines()
    assert wrote.startswith("Wrote file, ")
    assert target == "Target: aarch64, 128-bit vectors, SDOT dot products (neon-dot)"
    assert (inputs, placement) == ("Inputs: image [1, 8, 8, 1]", "9 nodes: 9 on CpuAcc.")
    assert verdict == "It runs without Python, and without TFLite."
    assert Path("file").read_bytes().startswith(b"multidelegate cached network 3\n")


def test_it_says_what_stays_with_the_interpreter(command):
    arguments = "compile", DIGITS, "-o", "file", "--exclude-op", "SOFTMAX"
    assert "1  SOFTMAX  TFLite" in command(*arguments).out
    result = command(*arguments, "--json").json()
    assert (result["placement"], result["needs_python"]) == ({"CpuAcc": 8, "TFLite": 1}, None)
    assert "the first a SOFTMAX" in result["needs_interpreter"]


def test_an_input_may_get_several_shapes(command, saved):
    result = command("compile", saved(sandwich_model()), "-o", "file", "--shape", "4,3", "--shape", "t0=5,3", "--json")
    assert result.json()["shapes"] == [{"t0": [4, 3]}, {"t0": [5, 3]}]


def test_every_signature_is_in_the_file(command, monkeypatch):
    Path("model.tflite").write_bytes(accumulator())
    assert command("compile", "model.tflite", "-o", "file").status == 0
    monkeypatch.setenv("DELEGATE_CACHE_DIR", "empty")
    monkeypatch.delattr(SubgraphCompiler, "compile")
    interpreter = open_interpreter(accumulator(), delegate.Delegate(cached_network_filepath="file"))
    answers = [interpreter.get_signature_runner(name)(x=np.float32([1, 2, 3]))["y"] for name in ("push", "peek")]
    assert [answer.tolist() for answer in answers] == [[2, 3, 4], [2, 6, 12]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "file", "--target", "riscv"], "there is no CPU target 'riscv'; the targets are sse2, avx2"),
        (["-o", "file", "--target", "neon,riscv"], "there is no CPU target 'riscv'"),
        (["-o", "absent/file"], "cannot write absent/file: No such file"),
        (["-o", "."], "cannot write ."),
        (["-o", "model.tflite"], "that is the model itself"),
        (["-o", "file", "--shape", "7"], "takes 2 positive extents"),
        ([], "Missing option '-o'"),
    ],
)
def test_bad_arguments_are_one_line_and_lose_nothing(command, saved, arguments, message):
    content = saved(sandwich_model()).read_bytes()
    status, _, error = command("compile", "model.tflite", *arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"model.tflite": content}


def test_explain_describes_a_compiled_file(command):
    command("compile", DIGITS, "-o", "file", "--target", "neon", "--shape", "1..2,8,8,1", "--exclude-op", "SOFTMAX")
    first, target, shapes, given, result, option, needs = command("explain", "file").out.splitlines()
    assert first.endswith("compiled from digits_int8.tflite, signature serving_default")
    assert target.startswith("Target: aarch64")
    assert (shapes, option) == ("Shapes: image [1..2, 8, 8, 1]", "Option: exclude-ops=SOFTMAX")
    assert given.startswith("Input image: int8[")
    assert result.startswith(f"Output {command('run', DIGITS, '--json').json()['outputs'][0]['name']}: int8[")
    assert "needs an interpreter, since 1 of its 9 nodes" in needs
    assert "it is a compiled file" in command("run", "file").err
    Path("file").write_bytes(Path("file").read_bytes()[:-8])
    assert "it is cut short" in command("explain", "file").err


def test_explain_describes_a_file_of_the_last_release(command):
    result = command("explain", RELEASED / "convolution.neon", "--json").json()
    assert [target.split(",")[0] for target in result["targets"]] == ["aarch64"]
    assert (result["model"], result["needs_python"], result["needs_interpreter"]) == (None, None, None)


def test_explain_lists_the_targets_with_the_best_first(command):
    wrote = command("compile", DIGITS, "-o", "file", "--target", "neon, neon-dot", "--target", "NEON").out
    assert [line.split()[-1] for line in wrote.splitlines() if line.startswith("Target")] == ["(neon)", "(neon-dot)"]
    assert command("explain", "file").out.splitlines()[1:3] == [
        "Target: aarch64, 128-bit vectors, SDOT dot products (neon-dot)",
        "Target: aarch64, 128-bit vectors, 16-bit dot products (neon)",
    ]
