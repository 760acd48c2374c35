"""Small helpers for messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_PARTICULARS = re.compile(r"'[^']*'|\[[^]]*\]|\(scale [^)]*\)")


def generalized(reason: str) -> str:
    """Strip names, shapes and scales from a refusal's reason, so that reasons of the same kind compare equal."""
    return _PARTICULARS.sub("…", reason)


def printable(text: str) -> str:
    """Escape line breaks and other control characters, so that no terminal or viewer acts on them."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def one_line(message: object) -> str:
    """Collapse all whitespace into single spaces."""
    return " ".join(str(message).split())


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that is most like `word`, for a "did you mean" hint."""
    import difflib

    spellings = {name.lower(): name for name in known}
    return spellings[difflib.get_close_matches(word.lower(), spellings, 1, 0)[0]]


def shortened(text: str, width: int) -> str:
    """Truncate to `width` characters, ending in an ellipsis."""
    return text if len(text) <= width else text[: width - 1] + "…"


def describe_reasons(reasons: dict[str, str]) -> str:
    """Join the reasons for which each backend declined a node."""
    return "; ".join(f"{who}: {reason}" for who, reason in reasons.items())


def describe_nodes(nodes: Sequence[object]) -> str:
    """List up to three nodes; summarise more by their count, the first and the last."""
    return ", ".join(map(str, nodes)) if len(nodes) <= 3 else f"the {len(nodes)} nodes from {nodes[0]} to {nodes[-1]}"
