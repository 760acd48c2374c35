"""The pages of the manual, and their code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


class Block(NamedTuple):
    source: str
    """The file that it quotes, if a comment on the line before it names one."""
    language: str
    text: str


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(page):
    pattern = r"(?:^<!-- (\S+) -->\n)?^ *```(\w*)\n(.*?)^ *```"
    return [Block(*found) for found in re.findall(pattern, read(page), re.DOTALL | re.MULTILINE)]
