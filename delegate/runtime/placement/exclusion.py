"""The options that keep nodes off a backend."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ...backend import Options, registered_backends
from ...errors import OptionError
from ...text import nearest

_NUMBERS = re.compile(r"(?:(?P<subgraph>\d+)/)?(?P<first>\d+)(?:-(?P<last>\d+))?")


class Candidate(NamedTuple):
    """The op and the name by which the options can refer to a node."""

    op: str
    name: str


def check_excluded_ops(options: Options, known: Collection[str]) -> None:
    """Raise OptionError for an unknown op, since a misspelt one would silently exclude nothing."""
    for _, op in _entries(options.exclude_ops):
        if _plain(op) not in map(_plain, known):
            raise OptionError(f"exclude-ops: unknown op or backend in {op!r}; did you mean {nearest(op, known)!r}?")


def barred_backends(
    options: Options, nodes: Mapping[int, Candidate], subgraph: int = 0, are_all: bool = True
) -> dict[int, dict[str, str]]:
    """By node index: the backends that must not take the node, each with the reason.

    If `are_all`, these are all the nodes of the subgraph, and an entry that names none of them is an error.
    """
    barred: dict[int, dict[str, str]] = defaultdict(dict)
    for backends, op in _entries(options.exclude_ops):
        for index in (index for index, node in nodes.items() if _plain(node.op) == _plain(op)):
            barred[index].update(dict.fromkeys(backends, "excluded by exclude-ops"))
    for backends, target in _entries(options.exclude_nodes):
        for index in _select(target, nodes, subgraph, are_all):
            barred[index].update(dict.fromkeys(backends, "excluded by exclude-nodes"))
    return barred


def _entries(entries: tuple[str, ...]) -> Iterator[tuple[list[str], str]]:
    """Each entry's backends and target. Node names have colons too, so only a backend's name counts as a prefix."""
    for entry in entries:
        prefix, _, target = entry.partition(":")
        named = [name for name in registered_backends() if name.lower() == prefix.lower()]
        yield (named, target) if named and target else (registered_backends(), entry)


def _select(target: str, nodes: Mapping[int, Candidate], subgraph: int, are_all: bool) -> list[int]:
    numbers = _NUMBERS.fullmatch(target)
    if subgraph != (int(numbers["subgraph"] or 0) if numbers else 0):
        return []
    if numbers:
        span = range(int(numbers["first"]), int(numbers["last"] or numbers["first"]) + 1)
        selected = [index for index in nodes if index in span]
    else:
        selected = [index for index, node in nodes.items() if node.name == target]
    if are_all and not selected:
        raise OptionError(f"exclude-nodes: {target!r} is not the name or the number of any of the {len(nodes)} nodes")
    return selected


def _plain(op: str) -> str:
    """Normalise an op's name, so that CONV_2D and Conv2D are equal."""
    return op.replace("_", "").lower()
