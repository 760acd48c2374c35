"""`delegate run` on a folder."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import DIGITS, EXAMPLES, FLOAT, X, add
from PIL import Image

from delegate import InputError, tools
from delegate.testing import Model
from delegate.tools.records import write_records

REF = ("--backend", "cpuref")
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def save_digit(digit, path):
    with np.load(EXAMPLES / "digits_held_out.npz") as data:
        image = data["images"][data["labels"] == digit][0, ..., 0]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(image * 255)).save(path, "PNG")


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_broken_file_is_reported_and_the_rest_go_on(command):
    save_digit(3, "photos/a.png")
    save_digit(7, "photos/c.png")
    Path("photos/b.png").write_bytes(Path("photos/a.png").read_bytes()[:60])
    Path("photos/.DS_Store").write_text("litter")
    os.symlink(".", "photos/loop")
    for _ in range(2):  # the second run does not take the first one's table for an input
        result = command("run", DIGITS, "-i", "photos", "-o", "photos/results.csv", "--top", 1, *REF)
        assert result.status == 2
        assert result.out.splitlines()[:3] == [
            "Input image: photos/a.png: 8×8 image as grey, pixel - 128",
            "9 nodes: 9 on CpuRef.",
            "3 files: 2 ran, 1 failed.",
        ]
        assert result.err.startswith("error: photos/b.png: it is not a readable image")
    rows = [(row["file"], row["index"], bool(row["error"])) for row in rows_of("photos/results.csv")]
    assert rows == [("photos/a.png", "3", False), ("photos/b.png", "", True), ("photos/c.png", "7", False)]


@pytest.mark.parametrize(
    "files", [["a.png", "b.png"], ["-i", "a.png", "b.png"], ["-i", "image=a.png", "-i", "image=b.png"]]
)
def test_several_files_give_json_lines(command, files):
    save_digit(3, "a.png")
    save_digit(7, "b.png")
    result = command("run", DIGITS, *files, "--json", "-o", "results.jsonl", *REF)
    records = list(map(json.loads, result.out.splitlines()))
    assert [(each["file"], each["outputs"][0]["top"][0]["index"]) for each in records] == [("a.png", 3), ("b.png", 7)]
    assert (result.status, Path("results.jsonl").read_text()) == (0, result.out)
    assert "2 inputs are too many, as only run takes a batch" in command("verify", DIGITS, *files, *REF).err


@pytest.mark.parametrize(("folders", "labels"), [(["3", "7"], []), (["Three", "lucky_seven"], ["-l", "labels.txt"])])
def test_sub_folders_give_the_accuracy(command, folders, labels):
    Path("labels.txt").write_text("\n".join(NAMES).replace("seven", "seven, lucky seven"))
    for folder, name, digit in (
        (folders[0], "a", 3),
        (folders[1], "a", 7),
        (folders[1], "deeper/b", 1),
        ("other", "a", 1),
    ):
        save_digit(digit, f"set/{folder}/{name}.png")
    result = command("run", DIGITS, "set", *labels, *REF)
    assert result.out.splitlines()[-2:] == ["4 files: 4 ran, 0 failed.", "Accuracy: 66.7% (2 of 3)."]
    assert result.err == "warning: these sub-folders name no class, and are left out of the accuracy: other\n"


def test_names_and_labels_stay_text_in_a_spreadsheet(command):
    labels = ["=1+1", "@sum", "-x", "007", "1e5", "3-4", "TRUE", "42", 'a "b"; 猫', "2 dogs"]
    Path("labels.txt").write_text("\n".join(labels), "utf-8")
    names = ["=cmd(),a.png", os.fsdecode(b"caf\xe9\n.png")]
    for name in names:
        save_digit(3, name)
    command("run", DIGITS, *names, "-l", "labels.txt", "--top", 10, "-o", "results.csv", *REF)
    first, second = rows_of("results.csv")
    assert (first["file"], second["file"]) == ("'=cmd(),a.png", "caf\\udce9\n.png")
    cells = {value for column, value in first.items() if column.startswith("label")}
    assert cells == {*(f"'{label}" for label in labels[:7]), *labels[7:]}


def test_dates_times_and_prices_stay_text_too(tmp_path):
    changed, kept = ["$5", "10 €", "March 1", "SEPT2", "3-Dec", "4 pm"], ["May", "marmot 2", "5 dollars"]
    write_records(tmp_path / "table.csv", None, [{"label": label} for label in changed + kept])
    assert [row["label"] for row in rows_of(tmp_path / "table.csv")] == [f"'{label}" for label in changed] + kept


def test_one_file_may_name_its_output(command):
    save_digit(3, "in/a.png")
    assert command("run", DIGITS, "in/a.png", "-o", "out/{}.csv", *REF).status == 0
    assert rows_of("out/a.csv")[0]["index"] == "3"
    assert "it would overwrite the inputs" in command("run", DIGITS, "in/a.png", "-o", "in/{}.png", *REF).err


def test_each_file_may_get_an_output_of_its_own(command, saved):
    model = Model()
    model.op("NEG", [model.input((1, 1, 1, 3), FLOAT, signature=(1, -1, -1, 3))], FLOAT)
    sizes = {"a.png": (5, 6), "a.bmp": (6, 5), "inner/a.png": (7, 7)}
    Path("in/inner").mkdir(parents=True)
    for name, size in sizes.items():
        Image.new("RGB", size, "red").save(f"in/{name}")
    assert command("run", saved(model), "in", "-o", "out/{}.png", *REF).status == 0
    for name, size in zip(["a.png", "a.bmp", "inner/a"], sizes.values(), strict=True):
        assert Image.open(f"out/{name}.png").getcolors() == [(size[0] * size[1], (0, 255, 255))]


def test_other_inputs_stay_and_state_does_not(saved, tmp_path):
    """The model adds the sum of its inputs to a running total."""
    model = Model()
    x = add(model, model.input((2, 3), FLOAT), model.input((2, 3), FLOAT))
    identity, zeros = model.constant(np.eye(3), FLOAT), model.constant(np.zeros(3), FLOAT)
    total = model.tensor((2, 3), FLOAT, variable=True)
    model.op("RNN", [x, identity, identity, zeros, total], FLOAT, schema.RNNOptionsT())
    (tmp_path / "arrays").mkdir()
    with pytest.raises(InputError, match="no files"):
        list(tools.run_batch(tools.prepare(saved(model), [X, tmp_path / "arrays"])))
    for factor in 1, 2:
        np.save(tmp_path / f"arrays/{factor}.npy", factor * X)
    entries = tools.run_batch(tools.prepare(saved(model), [X, tmp_path / "arrays"]), "CpuRef")
    assert [entry.result.outputs[0].maximum for entry in entries] == [10, 15]
