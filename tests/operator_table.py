"""Writes docs/reference/operators.md from the conformance cases. `make tables` runs it."""

import functools
import re
from collections import defaultdict
from pathlib import Path

from delegate import Delegate
from delegate.testing import all_cases, open_interpreter
from delegate.testing.runner import reference_outputs
from delegate.tflite.host.fingerprint import fingerprint_of
from delegate.tflite.importer.registry import ROWS

PAGE = Path(__file__).parents[1] / "docs/reference/operators.md"
INTRODUCTION = """# TFLite ops

`make tables` writes this page from the conformance cases. [Limits](limits.md) lists the forms that are declined.

The types are those of the op's main input that the cases test. Ops that only move elements take the other widths too.
`f`, `i`, `u` and `c` stand for float, signed, unsigned and complex, and `i16×i8` is an int16 input with int8 weights.
A backend's column says which of those types it takes, on a device that has float64.

"""
BACKENDS = ("CpuRef", "CpuAcc", "GpuAcc")
# The inputs whose types name a kernel, where that is not the first alone.
OPERANDS = {
    **dict.fromkeys(("EMBEDDING_LOOKUP", "FILL", "SCATTER_ND", "SELECT", "SELECT_V2", "SPLIT"), (1,)),
    **dict.fromkeys(("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF"), (0, 1)),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), (0, 2)),
    **dict.fromkeys(("CONV_3D_TRANSPOSE", "TRANSPOSE_CONV"), (2, 1)),
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"), (0, 1)),
    **dict.fromkeys(("ONE_HOT", "SPARSE_TO_DENSE"), (2,)),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (0, 2),
    "EMBEDDING_LOOKUP_SPARSE": (4,),
}


class Asking(Delegate):
    """Asks its backend about each node and takes none, so that nothing is compiled."""

    def _take(self, subgraph):
        self._claims[subgraph.number] = self._delegation(subgraph, fingerprint_of(subgraph)).claim


def type_name(node):
    """Such as "f32", or "i16×i8" where the weights differ from the input."""
    tensors = (node.inputs[position] for position in OPERANDS.get(node.op, (0,)))
    names = (tensor.stored_as or tensor.kind.dtype.name for tensor in tensors)
    return "×".join(dict.fromkeys(re.sub("loat|nt|omplex", "", name).replace("ui", "u") for name in names))


@functools.cache
def survey(backend):
    """By op and type: whether the backend takes every such node of the cases."""
    taken = defaultdict(dict)
    for model, content in case_models():
        delegate = Asking([backend])
        open_interpreter(content, delegate)
        reports = [report for report in delegate.report() if report.subgraph == 0]
        for node, report in zip(model.nodes, reports, strict=True):
            types = taken[node.op]
            types[type_name(node)] = types.get(type_name(node), True) and report.backend is not None
    return dict(taken)


@functools.cache
def case_models():
    models = [case.model() for case in all_cases()]
    for model in models:
        reference_outputs(model, [model.random_inputs()])  # which fills in the shapes
    return [(model, model.serialize()) for model in models]


def _in_order(types):
    def key(name):
        return [("fuicb".index(part[0]), int(re.sub(r"\D", "", part) or 0)) for part in name.split("×")]

    return " ".join(sorted(types, key=key))


def _cell(types):
    declined = [name for name, taken in types.items() if not taken]
    return f"not {_in_order(declined)}" if declined else "all"


def table():
    rows = [("Operator", "Up to version", "Types", *BACKENDS), ("---",) * (3 + len(BACKENDS))]
    for custom, op in sorted((not op.isupper(), op) for op in survey("CpuRef")):
        answers = [survey(backend)[op] for backend in BACKENDS]
        version = "custom" if custom else str(ROWS[op, custom].newest_version)
        rows.append((op, version, _in_order(answers[0]), *map(_cell, answers)))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def current_page():
    return INTRODUCTION + table()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
