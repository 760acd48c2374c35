"""The nodes of a subgraph as `verify` sees them: what they read and write, and whether they round."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..graph.ops.elementwise import is_float
from ..tflite import NodeReport, abi
from ..tflite.host import ABSENT
from ..tflite.inspectable import InspectableDelegate
from ..tflite.subgraph import HostNode, Subgraph
from .onnx_model import computed_tensors

_READ_OTHER_SUBGRAPHS = ("WHILE", "IF", "READ_VARIABLE", "STABLEHLO_COMPOSITE")
_COMPARABLE = ("float32", "float64", "float16", "complex64", "bool", "int8", "uint8", "int16", "int32", "int64")


@dataclass(frozen=True)
class FlowNode:
    report: NodeReport
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    comparable: tuple[int, ...]
    """The outputs that a run computes and that NumPy can hold."""
    rounds: bool
    """Whether float arithmetic may let its results differ from the reference's, even for the same inputs."""


def trace(delegate: InspectableDelegate, subgraph_number: int) -> list[FlowNode]:
    """In the order in which the nodes run."""
    compilers = [delegation.compiler for delegation in delegate.delegations]
    offered = [each.subgraph for each in compilers]
    called = [body for each in offered for node in each.nodes.values() for body in each.called_by(node)]
    anywhere = any(_rounds(each, node) for each in (*offered, *called) for node in each.nodes.values())
    (own,) = (each for each in compilers if each.subgraph.number == subgraph_number)
    flow = []
    for report in (report for report in delegate.report() if report.subgraph == subgraph_number):
        node, constant = own.subgraph.nodes[report.index], own.verdicts[report.index].constant
        comparable = tuple(i for i in node.outputs if not constant and _dtype(own.subgraph, i) in _COMPARABLE)
        rounds = _rounds(own.subgraph, node) or (anywhere and node.op in _READ_OTHER_SUBGRAPHS)
        flow.append(FlowNode(report, node.inputs, node.outputs, comparable, rounds))
    return flow


def trace_graph(delegate: InspectableDelegate) -> list[FlowNode]:
    """The same for an ONNX model, whose tensors are numbered as by `OnnxModel`."""
    assert delegate.compiled
    graph, _ = delegate.compiled
    numbers = {tensor: index for index, tensor in enumerate(computed_tensors(graph))}
    flow = []
    for report in delegate.report():
        node = graph.nodes[report.index]
        inputs, outputs = (tuple(numbers[x] for x in side if x in numbers) for side in (node.inputs, node.outputs))
        ports = (~position for position, tensor in enumerate(graph.outputs.values()) if tensor in node.outputs)
        flow.append(FlowNode(report, inputs, (*outputs, *ports), outputs, is_float(node.output.dtype)))
    return flow


def behind_float_arithmetic(flow: Sequence[FlowNode]) -> set[int]:
    inexact: set[int] = set()
    for node in flow:
        if node.rounds or not inexact.isdisjoint(node.inputs):
            inexact.update(node.outputs)
    return inexact


def _rounds(subgraph: Subgraph, node: HostNode) -> bool:
    return node.op != "DEQUANTIZE" and any(_dtype(subgraph, i).startswith(("float", "complex")) for i in node.outputs)


def _dtype(subgraph: Subgraph, index: int) -> str:
    return "" if index == ABSENT else abi.ELEMENT_TYPES.get(subgraph.raw(index).type, "")
