"""The manual's examples run, its links lead somewhere, and it names every option.

A page's code blocks run in order, in a folder that has `examples/`. What happens to a block depends on its language:

    python, pycon   It runs as a script, or as a doctest.
    sh              Each line runs, unless IN_OTHER_STAGES or NEEDS_MORE_THAN_CI has it.
    console         Each line after a `$` runs, and must print the lines below it. `...` stands for any text.
    c               It is saved under the name in its first comment, for a later command to compile.
    text            Nothing. Use it for a diagram or a format.

A block after the comment `<!-- path -->` must be a part of that file, which has tests of its own.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import onnx.parser
import pytest
from manual import PAGES, ROOT, blocks, read
from native.building import need

from delegate import Options
from delegate.backend.options import IGNORED_OPTIONS
from delegate.cli.commands import commands

CONFORMANCE = "-p delegate.testing.plugin --pyargs delegate.testing.conformance --backend Tiny"
IN_OTHER_STAGES = {
    # How a command starts: the file that runs it in CI, and the words there that do so.
    ".ci/run": (".ci/run", "#!/bin/sh"),
    "make demo": (".ci/run", "make demo"),
    "make lint": (".ci/run", "make lint"),
    "make tables": (".ci/run", "make tables"),
    "make test-arm": (".ci/run", ".ci/arm"),
    "make test": (".ci/run", "make test"),
    "pip install ./examples/tiny_backend": ("Makefile", "examples/tiny_backend/"),
    "pip install ./examples/toy_npu": ("Makefile", "examples/toy_npu/"),
    'pip install ".[text]"': ("pyproject.toml", "multidelegate[gpu,text]"),
    "pip install --editable .": ("Makefile", '--editable ".['),
    "pip install .": (".ci/install", 'inside(*install, folder / "sources")'),
    f"pytest {CONFORMANCE}": ("Makefile", CONFORMANCE),
    "benchmarks/arm/make_environment": (".ci/arm", "benchmarks/arm/make_environment"),
    "python benchmarks/layers.py": ("tests/test_layer_benchmark.py", "layers"),
    "python examples/generate_text.py": ("tests/tflite/test_generate_text.py", "def test_the_commands_of_the_manual"),
}
NEEDS_MORE_THAN_CI = "gpu.py", "language_models.py", "onnx_models.py", "arm/count.py"
"""Benchmarks that need a GPU, large models or llvm-mca. Only their flags are checked."""
RELU = '<ir_version: 9, opset_import: ["": 18]> relu (float[batch, 3] x) => (float[batch, 3] y) { y = Relu(x) }'


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A folder that stands for the reader's clone, with the example plugins installed, and `model.onnx`."""
    for name in "examples", "benchmarks":
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "native", tmp_path / "native", ignore=shutil.ignore_patterns("build"))
    (tmp_path / "docs").mkdir()
    onnx.save(onnx.parser.parse_model(RELU), tmp_path / "model.onnx")
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))  # one example clears it
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for package in "tiny_backend", "toy_npu":
        metadata = tmp_path / f"installed/{package}-1.dist-info"
        metadata.mkdir(parents=True)
        entries = re.findall(r'^\w+ = "[\w.]+:\w+"', read(f"examples/{package}/pyproject.toml"), re.MULTILINE)
        (metadata / "METADATA").write_text(f"Name: {package}\n")
        (metadata / "entry_points.txt").write_text("\n".join(["[delegate.backends]", *entries]).replace('"', ""))
        monkeypatch.setenv("PYTHONPATH", f"{metadata.parent}:{ROOT / 'examples' / package}", prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def output_of(command):
    need(*re.findall(r"aarch64-linux-gnu-gcc|qemu-aarch64|^cc\b", command))
    done = subprocess.run(command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout


def run_command(line):
    if start := next((start for start in IN_OTHER_STAGES if line.startswith(start)), None):
        file, words = IN_OTHER_STAGES[start]
        assert words in read(file), f"CI no longer runs `{line}`"
    elif script := next((script for script in NEEDS_MORE_THAN_CI if f"benchmarks/{script}" in line), None):
        source = read(f"benchmarks/{script}") + read("benchmarks/harness.py")
        assert [flag for flag in re.findall(r"--[\w-]+", line) if f'"{flag}"' not in source] == []
    else:
        output_of(re.sub(r"FOLDER\w*( \.\.\.)?", "examples", line))


def run_block(block):
    match block.language:
        case "python" | "pycon":
            Path("block").write_text(block.text, encoding="utf-8")
            output_of("python block" if block.language == "python" else "python -m doctest block")
        case "sh":
            for line in block.text.splitlines():
                run_command(line)
        case "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
                printed = output_of(command)
                assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed
        case "c":
            Path(block.text.split()[1]).write_text(block.text, encoding="utf-8")
        case other:
            assert other == "text", "give the block a language that can run, or mark it as text"


@pytest.mark.only_on("CpuAcc")
@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_run(page):
    for block in blocks(page):
        if block.source:
            assert block.text in read(block.source), f"the page differs from {block.source}"
        else:
            run_block(block)


def test_every_option_is_documented():
    options, page = [*(option.name for option in fields(Options)), *IGNORED_OPTIONS], read("docs/using/options.md")
    assert [option for option in options if f"`{option.replace('_', '-')}`" not in page] == []


def test_every_flag_is_documented():
    documented = set(re.findall(r"--[\w-]+", "".join(map(read, PAGES))))
    flags = {flag for command in commands.commands.values() for parameter in command.params for flag in parameter.opts}
    assert {flag for flag in flags if flag.startswith("--")} - documented == set()


def test_each_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", read(path), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    broken = []
    for page in *PAGES, "CHANGELOG.md":
        for file, anchor in re.findall(r"\]\(([\w\s./-]*)(?:#([\w\s-]+))?\)", read(page)):
            target = (ROOT / page).parent / file if file else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {file}#{anchor}")
    assert broken == []


def test_each_file_that_the_manual_names_exists():
    """A path may start at the root or in one of the packages."""
    folders = ROOT, ROOT / "delegate", ROOT / "backends/cpuacc"
    paths = re.findall(r"`((?:[a-z_]+/)+(?:\w+\.\w+)?)`", "".join(map(read, PAGES)))
    assert paths
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []
