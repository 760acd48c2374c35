"""Gives memory to the resource variables that we keep. `native/state.c` does the same."""

from __future__ import annotations

from typing import NamedTuple

from . import abi
from .host import HostSubgraph


class State(NamedTuple):
    home: int
    """The tensor of the variable's handle. No node of the host's uses it any more, so it can hold the value."""
    subgraph: int
    first_value: int
    """A constant of that subgraph."""


def install(subgraph: HostSubgraph, state: State) -> None:
    """As a dynamic tensor, the value outlasts new shapes and resets, like the host's own variables."""
    source = subgraph.sibling(state.subgraph, 0)
    subgraph.make_dynamic(state.home)
    subgraph.raw(state.home).type = source.raw(state.first_value).type
    subgraph.resize(state.home, source.present_shape(state.first_value))
    abi.read_bytes(subgraph.raw(state.home))[:] = abi.read_bytes(source.raw(state.first_value))
