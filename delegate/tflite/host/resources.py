"""Decides whether the delegate can store a subgraph's resource variables in place of TFLite.

Our code works on copies of the host's variables. `native/variables.c` hands their values to the host at each CALL_ONCE
that the host runs, and fetches them before our code runs. So within one run of a signature, they must be used either
only by us or only by the host, and only after a CALL_ONCE.
"""

from __future__ import annotations

import ctypes

from ...errors import DelegateError, UnsupportedError
from .context import ABSENT, KeptVariable
from .subgraph import Callee, HostNode, Resources, Subgraph

VARIABLE_OPS = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
# The ops that converters put between a constant and a variable's initial value. TFLite runs them for us.
_MAKERS_OF_FIRST_VALUES = ("DEQUANTIZE", "QUANTIZE", "DENSIFY", "CAST", "RESHAPE", "FILL", "BROADCAST_TO")


def variable_name(node: HostNode) -> tuple[bytes, ...]:
    """The container and the name that a VAR_HANDLE gives."""
    names = (ctypes.c_char_p * 2).from_address(node.options_address) if node.options_address else ()
    return tuple(name or b"" for name in names)


def find_resources(subgraph: Subgraph) -> Resources:
    """The variables that we can keep if we claim all the subgraph's nodes that use them."""
    try:
        return _own_resources(subgraph)
    except DelegateError as error:
        return Resources(f"its variables stay with the interpreter, since {error}")


def uses_variables(subgraph: Subgraph, node: HostNode) -> bool:
    """Whether the node, or one that it calls, may use variables. An earlier delegate's node is assumed to."""
    if node.op in (*VARIABLE_OPS, "DELEGATE") or any(x != ABSENT and subgraph.is_handle(x) for x in node.inputs):
        return True
    return any(inner.op in VARIABLE_OPS for callee in subgraph.called_by(node) for inner in callee.nodes.values())


def _starter(subgraph: Subgraph) -> Callee | None:
    """The subgraph that CALL_ONCE calls, if CALL_ONCE comes before every other use of a variable."""
    uses = (node for node in subgraph.nodes.values() if node.op != "VAR_HANDLE" and uses_variables(subgraph, node))
    first = next(uses, None)
    return subgraph.callees_of(first)[0] if first and first.op == "CALL_ONCE" else None


def _other_users(subgraph: Subgraph, start: Callee) -> list[Callee]:
    """The other signatures that use variables."""
    others = subgraph.others()
    calls = [(node.op, x.number) for other in others for node in other.nodes.values() for x in other.called_by(node)]
    if any(number == subgraph.number for _, number in calls):
        raise UnsupportedError("another subgraph calls this one")
    own_calls = (callee.number for node in subgraph.nodes.values() for callee in subgraph.called_by(node))
    called = {*own_calls, *(number for _, number in calls)}
    signatures = (other for other in others if other.number not in called)
    users = [x for x in signatures if any(uses_variables(x, node) for node in x.nodes.values())]
    if late := next((user for user in users if _starter(user) is not start), None):
        raise UnsupportedError(f"subgraph {late.number} may use them without the same CALL_ONCE")
    if any(number == start.number and op != "CALL_ONCE" for op, number in calls):
        raise UnsupportedError("another subgraph sets them to their first values again")
    return users


def _own_resources(subgraph: Subgraph) -> Resources:
    nodes, start = subgraph.nodes.values(), _starter(subgraph)
    if start is None or sum(node.op == "CALL_ONCE" for node in nodes) > 1:
        raise UnsupportedError("they are not set by one CALL_ONCE at the start of this subgraph")
    inner = {x.number: x for node in nodes if node.op != "CALL_ONCE" for x in subgraph.called_by(node)}
    are_shared = bool(_other_users(subgraph, start))
    if any(node.op == "CALL_ONCE" for callee in inner.values() for node in callee.nodes.values()):
        raise UnsupportedError("a loop or a branch has a CALL_ONCE")

    first_values = _first_values(start)
    handles = {variable_name(node): node.outputs[0] for node in nodes if node.op == "VAR_HANDLE" and node.outputs}
    names = {variable_name(node) for x in inner.values() for node in x.nodes.values() if node.op == "VAR_HANDLE"}
    if not handles.keys() >= names or not subgraph.outputs.isdisjoint(handles.values()):
        raise UnsupportedError("a handle is an output, or is made only in a loop or a branch")
    if not first_values.keys() >= handles.keys():
        raise UnsupportedError("CALL_ONCE does not set all of them")
    state = [KeptVariable(handle, start.number, first_values[name]) for name, handle in handles.items()]
    return Resources("", handles, {x.handle: start.type(x.first_value) for x in state}, state, are_shared)


def _first_values(start: Callee) -> dict[tuple[bytes, ...], int]:
    """For each variable, the tensor that holds its initial value."""
    names: dict[int, tuple[bytes, ...]] = {}
    values = {}
    for node in start.nodes.values():
        if node.op == "VAR_HANDLE" and len(node.outputs) == 1:
            names[node.outputs[0]] = variable_name(node)
        elif node.op == "ASSIGN_VARIABLE" and len(node.inputs) == 2 and node.inputs[0] in names:
            value = start.constant(node.inputs[1])
            if value is not None and value.type.nbytes != start.raw(node.inputs[1]).bytes:
                raise UnsupportedError("a first value is not stored plainly in the model")
            if value is None and node.inputs[1] not in start.producers:
                raise UnsupportedError("a first value has no source")
            values[names[node.inputs[0]]] = node.inputs[1]
        elif node.op not in _MAKERS_OF_FIRST_VALUES:
            raise UnsupportedError(f"CALL_ONCE also runs {node.op}")
    return values
