"""The manual's examples run, and its tables are complete."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from delegate import Options
from delegate.backend.options import IGNORED_OPTIONS

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.only_on("CpuAcc", "GpuAcc")
@pytest.mark.parametrize("name", ["README.md", "docs/delegate.md", "docs/command-line.md", "docs/compiled-model.md"])
def test_examples_run(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    examples = re.findall(r"^```python\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("docs/delegate.md", [option.name for option in fields(Options)]),
        ("docs/coming-from-arm-nn.md", IGNORED_OPTIONS),
    ],
)
def test_every_option_is_documented(name, options):
    assert [option for option in options if f"`{option.replace('_', '-')}`" not in page(name)] == []


def test_the_guide_to_adding_an_op_quotes_the_source():
    excerpts = re.findall(r"^\*\*\d\..*? in `(.*?)`.*?^```py\n(.*?)^```", page("docs/contributing.md"), re.S | re.M)
    assert len(excerpts) == 5
    assert [folder for folder, excerpt in excerpts if excerpt not in page(f"{folder}layout.py")] == []


def test_each_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", page(path), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    broken = []
    for source in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for file, anchor in re.findall(r"\]\(([\w\s./-]*)(?:#([\w\s-]+))?\)", page(source)):
            target = source.parent / file if file else source
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{source.name}: {file}#{anchor}")
    assert broken == []
