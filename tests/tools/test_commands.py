import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import DIGITS, EXAMPLES, FLOAT, Absent, X, add, edited, run_python, sandwich_model
from PIL import Image

from delegate.backend import DiskCache
from delegate.testing import Model
from delegate.tools.commands.benchmark import verdict

REF = ("--backend", "cpuref")
ODD_NAME = '[b]<b>"a\\n" &amp; :x: 猫\x1b[31m\n\\'
ODD_NAME_PRINTED = '[b]<b>"a\\n" &amp; :x: 猫\\x1b[31m\\n\\'


def test_run_classifies_an_image(command, backend):
    with np.load(EXAMPLES / "digits_held_out.npz") as data:
        image, digit = data["images"][0, ..., 0], int(data["labels"][0])
    Image.fromarray(np.uint8(image * 255)).resize((80, 80), Image.Resampling.NEAREST).save("digit.png")
    Path("labels.txt").write_text("".join(f"[red]class {index}\n" for index in range(10)))
    result = command("run", DIGITS, "--input", "digit.png", "--labels", "labels.txt", "--backend", backend, "--top", 2)
    note, placement, _, first, _ = result.out.splitlines()
    assert note == "Input image: digit.png: 80×80 image resized to 8×8 as grey, pixel - 128"
    assert placement == f"9 nodes: 9 on {backend}."
    assert first.endswith(f"[red]class {digit}")


def test_run_saves_outputs_of_a_resized_model(command, saved):
    np.save("x.npy", np.ones((4, 5)))
    result = command("run", saved(sandwich_model()), "--shape", "t0=4x5", "-i", "x.npy", "-o", "y.npz", "--json", *REF)
    assert result.json()["outputs"][0]["shape"] == [20]
    with np.load("y.npz") as outputs:
        assert outputs["t4"].tolist() == [4] * 20


def test_several_files_may_follow_one_flag(command, saved):
    model = Model()
    model.op("SUB", [model.input((2, 3), FLOAT), model.input((2, 3), FLOAT)], FLOAT, schema.SubOptionsT())
    np.save("a.npy", X * 3)
    np.save("b.npy", X)
    assert (
        command("run", saved(model), "--input", "a.npy", "b.npy", "--json", *REF).json()["outputs"][0]["maximum"] == 10
    )


def test_a_signature_is_chosen_by_name(command, saved):
    double, quadruple = Model(), sandwich_model()
    add(double, *[double.input((2, 3), FLOAT)] * 2)
    signatures = [
        schema.SignatureDefT([schema.TensorMapT("x", 0)], [schema.TensorMapT("y", output)], name, subgraph)
        for subgraph, (name, output) in enumerate({"double": 1, "quadruple": 4}.items())
    ]
    path = saved(double, quadruple, signatures=signatures)
    np.save("x.npy", X)
    for arguments, largest in {(): 10, ("--signature", "quadruple"): 20}.items():
        (output,) = command("run", path, "-i", "x=x.npy", "--json", *arguments, *REF).json()["outputs"]
        assert (output["name"], output["maximum"]) == ("y", largest)
        assert command("verify", path, *arguments, *REF).status == 0


def test_explain_gives_partitions_reasons_and_bytes(command, saved, register):
    arguments = ("-b", "onlyadd", "-b", "CpuRef", "--exclude-node", "2", "--json")
    result = command("explain", saved(sandwich_model()), *arguments).json()
    assert [(each["backend"], each["nodes"], each["bytes_in"], each["bytes_out"]) for each in result["partitions"]] == [
        ("OnlyAdd", [0], 24, 24),
        ("CpuRef", [1], 24, 24),
    ]
    assert [(each["nodes"], each["backend"], each["reasons"]) for each in result["declined"]] == [
        (["1"], "CpuRef", {"OnlyAdd": "it only adds"}),
        (["2"], None, dict.fromkeys(["OnlyAdd", "CpuRef"], "excluded by exclude-nodes")),
    ]


def test_explain_fits_a_large_model_on_a_screen(command, saved, register):
    model = Model()
    x, shape = model.input((4,), FLOAT), model.constant([4])
    for _ in range(300):
        x = model.op("RESHAPE", [add(model, x, x), shape], FLOAT)
    lines = command("explain", saved(model), "-b", "OnlyAdd").out.splitlines()
    assert len(lines) <= 24
    assert lines[1].startswith("300 partitions")
    assert re.fullmatch(r" *300 +RESHAPE +TFLite +1,3,5,7,… +OnlyAdd: it only adds", lines[-1])


def test_without_graphviz_the_dot_file_is_still_written(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "Install Graphviz" in command("explain", DIGITS, "--graph", "placement.svg", *REF).out
    assert os.listdir() == ["placement.dot"]
    assert Path("placement.dot").read_text(encoding="utf-8").count("· CpuRef") == 9


@pytest.fixture
def oddly_named(tmp_path):
    def rename(model):
        model.subgraphs[0].tensors[4].name = ODD_NAME

    (tmp_path / "odd.tflite").write_bytes(edited(sandwich_model().serialize(), rename))
    return tmp_path / "odd.tflite"


@pytest.mark.parametrize("name", ["run", "verify", "profile"])
def test_names_stay_text(command, oddly_named, name):
    assert ODD_NAME_PRINTED in command(name, oddly_named, *REF).out
    assert json.dumps(ODD_NAME) in command(name, oddly_named, "--json", *REF).out


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_names_stay_text_in_a_picture(command, oddly_named):
    command("explain", oddly_named, "--graph", "placement.dot", *REF)
    texts = [element.text for element in ElementTree.parse("placement.svg").findall(".//{*}text")]
    assert ODD_NAME_PRINTED in texts


def test_profile_names_the_models_nodes(command, backend):
    result = command("profile", DIGITS, "-b", backend, "--runs", 2, "--trace", "trace.json", "--json").json()
    names = {name.split("/")[1] for step in result["steps"] for name in step["nodes"] if "/" in name}
    assert {"stem", "depthwise", "pointwise", "residual", "pool", "head", "mean", "digit"} <= names
    assert {step["calls"] for step in result["steps"]} == {1}
    assert any(step["transfer"] for step in result["steps"]) == (backend == "GpuAcc")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    durations = [event["dur"] for event in events if event["ph"] == "X"]
    assert durations == pytest.approx([step["seconds"] * 1e6 for step in result["steps"]])


def test_bench_times_the_reference_only_if_it_is_named(command, register, monkeypatch):
    monkeypatch.setattr("delegate.tools.commands.benchmark.available_backends", lambda: ["CpuRef", "OnlyAdd"])
    result = command("bench", DIGITS, "--seconds", 0, "--json").json()
    assert [each["name"] for each in result["measurements"]] == ["XNNPACK", "OnlyAdd"]


def test_the_help_shows_how_to_give_files_and_ranges(command):
    assert "MODEL [FILE]..." in command("run", "--help").out
    assert "1..16" in command("compile", "--help").out


def test_bench_measures_each_backend_beside_xnnpack(command, register):
    result = command("bench", DIGITS, "-b", "cpuref,onlyadd", "--seconds", 0, "--json").json()
    baseline, installed, only_here = result["measurements"]
    assert [each["name"] for each in result["measurements"]] == ["XNNPACK", "CpuRef", "OnlyAdd"]
    assert installed["speedup"] == baseline["median_seconds"] / installed["median_seconds"]
    assert installed["p90_seconds"] >= installed["median_seconds"]
    assert min(installed["load_seconds"], installed["memory_bytes"]) > 0
    assert only_here["load_seconds"] is None
    assert result["verdicts"][1].endswith("8 of 9 nodes stay with TFLite.")


@pytest.mark.parametrize(
    ("speedup", "placement", "expected"),
    [
        (1.5, {"A": 3}, "A is faster than XNNPACK: 1.50× its speed."),
        (0.5, {"A": 3}, "A is slower than XNNPACK: it takes 2.00× as long."),
        (1.01, {"A": 3}, "A is level with XNNPACK."),
        (1.2, {"TFLite": 3}, "A took no node"),
    ],
)
def test_verdicts(speedup, placement, expected):
    assert verdict("A", speedup, placement).startswith(expected)


def test_backends_names_cures_and_clears_the_cache(command, register, monkeypatch):
    register(Absent)
    monkeypatch.setenv("DELEGATE_CACHE_DIR", "cache")
    DiskCache().put("key", bytes(2000))
    lines = command("backends", "-b", "CpuRef,Absent").out.splitlines()
    assert lines[1:3] == ["CpuRef: available", "Absent: unavailable: plug it in"]
    assert lines[-1].startswith("Cache: cache (2.1 kB")
    assert command("backends", "--clear-cache", "--json", *REF).json()["cache_bytes"] == 0


def test_accelerated_backends_describe_themselves(command, backend):
    (status,) = command("backends", "-b", backend.upper(), "--json").json()["backends"]
    assert (status["name"], status["available"]) == (backend, True)
    assert status["details"] or backend not in ("CpuAcc", "GpuAcc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tflite"], "absent.tflite: No such file"),
        (["."], ".: Is a directory"),
        (["empty"], "empty: it is not a TFLite model"),
        (["text"], "text: it is not a TFLite model"),
        (["cut.tflite"], "cut.tflite: it is truncated"),
        ([DIGITS, "-i", "absent.png"], "absent.png: No such file"),
        ([DIGITS, "-i", "text"], "text: it is not a readable image"),
        ([DIGITS, "-i", "cut.png"], "cut.png: it is not a readable image"),
        ([DIGITS, "-i", "cut.npy"], "cut.npy: it is not a whole NumPy file"),
        ([DIGITS, "-i", "cut.npz"], "cut.npz: it is not a whole NumPy file"),
        ([DIGITS, "-i", "cut.wav"], "cut.wav: input 'image' (int8[1, 8, 8, 1]) does not take a waveform"),
        ([DIGITS, "-i", "x.npy"], "x.npy: its shape is [2, 3], but the input is 'image' (int8[1, 8, 8, 1])"),
        ([DIGITS, "-i", "picture=x.npy"], "there is no input 'picture'; its inputs are 'image'"),
        ([DIGITS, "-o", "y.png"], "y.png: .png does not fit the kind classes; use .csv"),
        ([DIGITS, "-i", "x.png", "-o", "x.png"], "x.png: it is an input, and would be overwritten"),
        ([DIGITS, "--kind", "boxes"], "the kind boxes needs boxes [1, N, 4]"),
        ([DIGITS, "--output-range", "1,1"], "'1,1' is not two different numbers"),
        ([DIGITS, "-i", "x.png", "cut.png", "-o", "y.png"], "y.png: a batch is written as .csv"),
        ([DIGITS, "-i", "x.png", "cut.png", "-o", "absent/y.csv"], "absent/y.csv: No such file"),
        ([DIGITS, "-i", "x.png", "cut.png", "-o", "{}.png"], "it would overwrite the inputs"),
        ([DIGITS, "-i", "x.png", "cut.png", "--mean", "1,2"], "the mean [1.0, 2.0] must be one number"),
        ([DIGITS, "--shape", "8,8"], "takes 4 positive extents, not the shape [8, 8]"),
        ([DIGITS, "--shape", "big"], "'big' is not a shape"),
        ([DIGITS, "--shape", "1,8,8,3"], "of shape [1, 8, 8, 3] (see --shape): node 0 (CONV_2D)"),
        ([DIGITS, "--shape", "99999,99999,8,1"], "[99999, 99999, 8, 1] is past the limit"),
        ([DIGITS, "--signature", "other"], "no signature 'other'; it has ['serving_default']"),
        ([DIGITS, "--labels", "text"], "text: it has 1 labels, but the model has 10 classes"),
        ([DIGITS, "-o", "absent/y.npz"], "absent/y.npz: No such file"),
        ([DIGITS, "-b", "Npu"], "unknown backend 'Npu'"),
        ([DIGITS, "--option", "fast-math=1"], "did you mean 'enable-fast-math'?"),
        ([DIGITS, "--option", "fast"], "'fast' is not KEY=VALUE"),
        ([DIGITS, "--exclude-node", "9"], "'9' is not the name or the number"),
        ([DIGITS, "--lables", "text"], "--labels"),
        ([], "Missing argument 'MODEL'"),
    ],
)
def test_bad_input_gets_one_line(command, arguments, message):
    Path("empty").touch()
    Path("text").write_text("some words")
    np.save("x.npy", X)
    np.savez("x.npz", X)
    Image.effect_noise((64, 64), 50).save("x.png")
    for name, whole in {"tflite": DIGITS, "png": "x.png", "npy": "x.npy", "npz": "x.npz", "wav": "text"}.items():
        content = Path(whole).read_bytes()
        Path(f"cut.{name}").write_bytes(content[: len(content) * 9 // 10])
    result = command("run", *arguments, *REF)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


@pytest.mark.parametrize(("shape", "status", "lines"), [("1,8,8,1", 0, 0), ("1,8,8,3", 2, 1)])
def test_the_process_adds_no_noise_of_tflites(shape, status, lines):
    arguments = ["run", DIGITS, "--shape", shape, "--exclude-op", "CONV_2D", *REF]
    done = subprocess.run([sys.executable, "-m", "delegate", *arguments], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, lines)


def test_help_imports_nothing_heavy():
    source = "import sys; from delegate.cli.main import execute; execute(['run', '--help']); print(*sys.modules)"
    words = set(run_python(source).split())
    assert "--labels" in words
    assert not {"numpy", "rich", "ai_edge_litert"} & words
