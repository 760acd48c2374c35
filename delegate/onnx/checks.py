"""Finds the errors in a model that do not depend on its shapes."""

from __future__ import annotations

from collections import Counter

import onnx

from ..errors import GraphError, UnsupportedError
from ..text import one_line
from .places import naming
from .program import NEWEST_OPSET, Body, OpCall
from .sequences import SEQUENCE_OPS
from .source import ROWS


def check(body: Body) -> None:
    """Raise if the body has an unsupported op or opset, or a node that ONNX's checker rejects."""
    calls = list(body.all_calls())
    if unsupported := [call for call in calls if call.op not in ROWS and call.op not in SEQUENCE_OPS]:
        counts = ", ".join(f"{op} ({count})" for op, count in Counter(call.op for call in unsupported).most_common())
        raise UnsupportedError(f"these ops are not supported: {counts}; the first is {unsupported[0].place}")
    for call in calls:
        if "." not in call.op:
            with naming(call.place):
                _check_standard(call)


def _check_standard(call: OpCall) -> None:
    since = ROWS[call.op].since if call.op in ROWS else 1
    if not since <= call.opset <= NEWEST_OPSET:
        raise UnsupportedError(f"it is supported in opsets {since} to {NEWEST_OPSET}, not {call.opset}")
    if call.bodies:  # the checker cannot see the outer values that a subgraph reads
        return
    if call.op in _OF_ONNX_RUNTIME and not onnx.defs.has(call.op, call.opset):
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict.fromkeys(("", "ai.onnx"), call.opset)
    try:
        onnx.checker.check_node(call.proto, context)
    except onnx.checker.ValidationError as error:
        raise GraphError(one_line(error)) from None


# ONNX Runtime's optimiser writes these in the standard's domain, whatever the opset.
_OF_ONNX_RUNTIME = ("LayerNormalization", "SimplifiedLayerNormalization")
