"""Every command that takes a model takes a .litertlm bundle."""

import numpy as np
import pytest
from bundles import write_bundle
from helpers import DIGITS, X, sandwich_model

from delegate import InputError
from delegate.tflite.host.bundle import main_model

MAIN = sandwich_model().serialize()
REF = "-b", "CpuRef"


@pytest.fixture
def bundle(tmp_path):
    return write_bundle(tmp_path / "model.litertlm", {"EMBEDDER": DIGITS.read_bytes(), "PREFILL_DECODE": MAIN})


@pytest.mark.parametrize("name", ["model.litertlm", "download"])
def test_run_takes_the_model_that_decodes(command, bundle, name):
    np.save("x.npy", X)
    assert command("run", bundle.rename(name), "-i", "x.npy", "-o", "y.npz", *REF).status == 0
    with np.load("y.npz") as outputs:
        assert [array.tolist() for array in outputs.values()] == [(4 * X).ravel().tolist()]


@pytest.mark.parametrize("arguments", [["explain"], ["verify"], ["profile"], ["bench", "--seconds", "0"]])
def test_the_other_commands_open_it(command, bundle, arguments):
    result = command(*arguments, bundle, *REF)
    assert (result.status, result.err) == (0, "")
    assert "CpuRef" in result.out


@pytest.mark.only_on("CpuAcc")
def test_it_compiles_to_the_same_file_as_its_model(command, bundle, saved, tmp_path):
    for model, output in (bundle, "first.mdc"), (saved(sandwich_model()), "second.mdc"):
        assert command("compile", model.rename("download"), "-o", output).status == 0  # the file records this name
    assert (tmp_path / "first.mdc").read_bytes() == (tmp_path / "second.mdc").read_bytes()


def test_without_a_model_that_decodes_the_first_is_taken(tmp_path):
    assert main_model(write_bundle(tmp_path / "bundle", {"TEXT_ENCODER": MAIN, "AUX": DIGITS.read_bytes()})) == MAIN


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: b"", "it is not a .litertlm bundle"),
        (lambda content: b"<html>" + content, "it is not a .litertlm bundle"),
        (lambda content: content[:20], "cut short: it has 20 bytes, and needs at least 32"),
        (lambda content: content[:60], "cut short: it has 60 bytes"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: content[:8] + b"\2" + content[9:], "version 2 of the format"),
        (lambda content: content[:32] + b"\xff" * 4 + content[36:], "header is damaged"),
        (lambda content: content.replace(b"TFL3", b"ONNX"), "it is not a TFLite model"),
    ],
)
def test_a_cut_or_foreign_file_gets_one_line(command, bundle, change, message):
    bundle.write_bytes(change(bundle.read_bytes()))
    result = command("run", bundle, *REF)
    (line,) = result.err.splitlines()
    assert result.status == 2
    assert line.startswith(f"error: {bundle}: ")
    assert message in line


def test_a_bundle_that_lacks_a_whole_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no TFLite model"):
        main_model(write_bundle(tmp_path / "empty", {}))
    with pytest.raises(InputError, match="keeps the weights apart"):
        main_model(write_bundle(tmp_path / "apart", {"PREFILL_DECODE": MAIN}, weights={"PREFILL_DECODE": bytes(8)}))


def test_damage_to_any_byte_of_the_header_is_harmless_or_explained(bundle):
    content, refusals = bundle.read_bytes(), []
    for position in range(int.from_bytes(content[24:32], "little")):
        for flipped in 1, 0xFF:
            bundle.write_bytes(content[:position] + bytes([content[position] ^ flipped]) + content[position + 1 :])
            try:
                main_model(bundle)
            except InputError as error:
                refusals.append(str(error))
    assert refusals
    assert all(refusal.startswith(f"{bundle}: ") for refusal in refusals)
