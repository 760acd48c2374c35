"""Finds out whether a program wants tensors preserved that the host would let a delegate fuse away."""

from __future__ import annotations

import inspect
from collections.abc import Collection

from . import abi
from .context import ABSENT, HostSubgraph

LOSES_TENSORS = "the program preserves all its tensors, and this host does not have a delegate write them"


def loses_preserved_tensors(subgraph: HostSubgraph, outputs: Collection[int]) -> bool:
    """LiteRT makes each tensor one of the `outputs`. tflite-runtime 2.14 tells a delegate nothing, so see the call."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "__init__" and "experimental_delegates" in frame.f_code.co_varnames):
        frame = frame.f_back
    if not (frame and frame.f_locals.get("experimental_preserve_all_tensors")):
        return False
    nodes = [subgraph.raw_node(index)[0] for index in subgraph.plan]
    written = {index for node in nodes for index in abi.read_ints(node.outputs)} - {ABSENT, *outputs}
    return any(index in written for node in nodes for index in abi.read_ints(node.inputs))
