"""Small helpers for messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_PARTICULARS = re.compile(r"'[^']*'|\[[^]]*\]|\(scale [^)]*\)")


def generalized(reason: str) -> str:
    """A reason without its names, shapes and scales, so that those of one kind are equal."""
    return _PARTICULARS.sub("…", reason)


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out so that no terminal or viewer acts on them."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def one_line(message: object) -> str:
    return " ".join(str(message).split())


def nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    spellings = {name.lower(): name for name in known}
    return spellings[difflib.get_close_matches(word.lower(), spellings, 1, 0)[0]]


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def describe_reasons(reasons: dict[str, str]) -> str:
    return "; ".join(f"{who}: {reason}" for who, reason in reasons.items())


def describe_nodes(nodes: Sequence[object]) -> str:
    return ", ".join(map(str, nodes)) if len(nodes) <= 3 else f"the {len(nodes)} nodes from {nodes[0]} to {nodes[-1]}"
