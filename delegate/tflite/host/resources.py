"""Decides whether a subgraph's resource variables can be ours.

The host offers no way to reach its own variables. So we keep them ourselves, which is right only if no node that the
host runs can see them.
"""

from __future__ import annotations

import ctypes

from ...errors import DelegateError, UnsupportedError
from .context import KeptVariable
from .subgraph import Callee, HostNode, Resources, Subgraph

VARIABLE_OPS = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def variable_name(node: HostNode) -> tuple[bytes, ...]:
    """The container and the name that a VAR_HANDLE gives."""
    names = (ctypes.c_char_p * 2).from_address(node.options_address) if node.options_address else ()
    return tuple(name or b"" for name in names)


def find_resources(subgraph: Subgraph) -> Resources:
    """The variables that we can keep if all of the subgraph's nodes are claimed as one partition."""
    try:
        return _own_resources(subgraph)
    except DelegateError as error:
        return Resources(f"its variables stay with the interpreter, since {error}")


def _own_resources(subgraph: Subgraph) -> Resources:
    effects = [node for node in subgraph.nodes.values() if node.op in (*VARIABLE_OPS, "WHILE", "IF")]
    starts = [node for node in effects if node.op == "CALL_ONCE"]
    if len(starts) != 1 or starts[0] is not next(node for node in effects if node.op != "VAR_HANDLE"):
        raise UnsupportedError("they are not set by one CALL_ONCE at the start of this subgraph")
    (start,) = subgraph.callees_of(starts[0])
    inner = {x.number: x for node in effects if node is not starts[0] for x in subgraph.called_by(node)}
    ours = {subgraph.number, start.number, *inner}
    for other in subgraph.others():
        calls = {callee.number for node in other.nodes.values() for callee in other.called_by(node)}
        touches = any(node.op in VARIABLE_OPS for node in other.nodes.values())
        if (other.number not in ours and (touches or calls & ours)) or calls & {subgraph.number, start.number}:
            raise UnsupportedError(f"subgraph {other.number} may use them too")
    if any(node.op == "CALL_ONCE" for callee in inner.values() for node in callee.nodes.values()):
        raise UnsupportedError("a loop or a branch has a CALL_ONCE")

    first_values = _first_values(start)
    homes = {variable_name(node): node.outputs[0] for node in effects if node.op == "VAR_HANDLE" and node.outputs}
    names = {variable_name(node) for x in inner.values() for node in x.nodes.values() if node.op == "VAR_HANDLE"}
    if not homes.keys() >= names or not subgraph.outputs.isdisjoint(homes.values()):
        raise UnsupportedError("a handle is an output, or is made only in a loop or a branch")
    if not homes or not first_values.keys() >= homes.keys():
        raise UnsupportedError("CALL_ONCE does not set all of them" if homes else "it has none")
    state = [KeptVariable(home, start.number, first_values[name]) for name, home in homes.items()]
    return Resources("", homes, {x.home: start.type(x.first_value) for x in state}, state)


def _first_values(start: Callee) -> dict[tuple[bytes, ...], int]:
    """For each variable, the constant that it gets."""
    names: dict[int, tuple[bytes, ...]] = {}
    values = {}
    for node in start.nodes.values():
        if node.op == "VAR_HANDLE" and len(node.outputs) == 1:
            names[node.outputs[0]] = variable_name(node)
        elif node.op == "ASSIGN_VARIABLE" and len(node.inputs) == 2 and node.inputs[0] in names:
            value = start.constant(node.inputs[1])
            if value is None or value.type.nbytes != start.raw(node.inputs[1]).bytes:
                raise UnsupportedError("a first value is not stored plainly in the model")
            values[names[node.inputs[0]]] = node.inputs[1]
        else:
            raise UnsupportedError(f"CALL_ONCE also runs {node.op}")
    return values
