"""Writes docs/reference/onnx-ops.md from the importer's tables. `make tables` runs it."""

import importlib
import textwrap
from pathlib import Path

from delegate.onnx.sequences import SEQUENCE_OPS
from delegate.onnx.source import ROWS

PAGE = Path(__file__).parents[1] / "docs/reference/onnx-ops.md"
INTRODUCTION = """# ONNX ops

`make tables` writes this page. [ONNX models](../using/onnx.md#what-is-supported) says which forms are refused.
"""


def current_page():
    importlib.import_module("delegate.onnx.importers")  # which fills ROWS
    domains = {}
    for op in sorted({*ROWS, *SEQUENCE_OPS}):
        domain, _, name = op.rpartition(".")
        domains.setdefault(domain or "ai.onnx", []).append(name)
    sections = (f"\n## {domain}\n\n{textwrap.fill(', '.join(names), 120)}\n" for domain, names in domains.items())
    return INTRODUCTION + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
