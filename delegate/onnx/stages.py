"""Cuts a model into stages: graphs of fixed shapes, each of which ends where a shape depends on the data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..errors import UnsupportedError
from ..graph import Graph, Tensor, TensorType
from ..runtime.store.variants import LONGEST_SHAPE
from . import importers  # noqa: F401  (fills the table of translations)
from .program import Call
from .scope import Postponed, Scope, Weights
from .sequences import SEQUENCE_OPS, has_sequence_ops
from .source import translate


class Remainder(NamedTuple):
    """What is left to do of a model or a loop's body, and the values that this starts from."""

    calls: tuple[Call, ...]
    outputs: tuple[str, ...]
    variables: tuple[str, ...]
    known: tuple[str, ...] = ()
    """Values that are constants of the next stage, which so depends on them and not only on their shapes."""


class Stage(NamedTuple):
    graph: Graph
    """Its inputs and outputs have the names of the model's values."""
    for_host: tuple[Call, ...]
    """What the host does once the graph has run: ops on sequences, and loops and branches that are no regions."""
    remainder: Remainder | None
    postponed: str
    """The place of the first call that is left."""


def next_stage(
    remainder: Remainder,
    types: Mapping[str, TensorType],
    constants: Mapping[str, Tensor],
    weights: Weights,
    has_regions: bool,
) -> Stage:
    """All the calls that can be translated from the types of the variables, and the values that are known.

    A variable without a type is a sequence.
    """
    sequences = [name for name in remainder.variables if name not in types]
    scope = Scope(weights, has_regions)
    scope.tensors |= {name: scope.graph.input(name, types[name].shape, types[name].dtype) for name in types}
    scope.tensors |= constants
    given, missing = set(scope.tensors), set[str]()
    left, for_host, awaited, kept = list[Call](), list[Call](), set[Tensor | None](), list[str]()
    for call in remainder.calls:
        if not missing.isdisjoint(call.reads):
            left.append(call)
        elif has_sequence_ops(call) or any(name in call.reads for name in sequences):
            if call.op not in (*SEQUENCE_OPS, "Identity", "If", "Loop"):
                raise UnsupportedError(f"{call.place}: it is not supported with sequences")
            for_host.append(call)
        else:
            try:
                scope.begin(next(filter(None, call.outputs), ""))
                translate(scope, call)
                continue
            except Postponed as postponed:
                if postponed.tensor is None and call.op not in ("If", "Loop"):
                    raise UnsupportedError(f"{call.place}: it holds a Loop that only the host could turn") from None
                awaited.add(postponed.tensor)
                kept += scope.kept if postponed.tensor else []
                (left if postponed.tensor else for_host).append(call)
        missing.update(call.outputs)

    later = dict.fromkeys((*(name for call in left for name in call.reads), *kept, *remainder.outputs))
    for name in (*later, *(name for call in for_host for name in call.reads)):
        if name in scope.tensors and name not in given and name not in missing:
            scope.graph.outputs[name] = scope.tensors[name]
    if not missing:
        return Stage(scope.graph, (), None, "")

    def is_known(name: str) -> bool:
        tensor = scope[name]
        return (
            tensor in awaited or name in remainder.known or (tensor.data is not None and tensor.size <= LONGEST_SHAPE)
        )

    ready = [name for name in later if name in scope.tensors and name not in missing]
    known = tuple(filter(is_known, ready))
    of_host = (*(name for name in sequences if name in later), *(x for call in for_host for x in call.outputs if x))
    variables = (*(name for name in ready if name not in known), *of_host)
    following = Remainder(tuple(left), remainder.outputs, variables, known)
    return Stage(scope.graph, tuple(for_host), following, (for_host or left)[0].place)
