"""An NPU with the limits of a real one: int8 only, aligned channels, its own rounding, and little memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from delegate import lowering
from delegate.backend import Backend, Buffer, DeviceWorkload, Options, Support, Tolerance, TooLargeError, plan_memory
from delegate.graph import Graph, Node, ops
from delegate.lowering import Call, Constant, Expr

from .backend import ToyBuffer
from .kernels import execute

LANES = 8
WEIGHTED = (ops.Conv2D, ops.DepthwiseConv2D, ops.FullyConnected)
REQUANTIZING = (*WEIGHTED, ops.Add, ops.Mean, ops.Clamp)
MOVING = (ops.AveragePool, ops.MaxPool, ops.Pad, ops.Reshape, ops.Concatenate, ops.Gather)


@dataclass(frozen=True)
class EdgeOptions(Options):
    """The common options, plus this backend's own."""

    edge_memory_kib: int = 2048
    """The device's memory, which must hold all the tensors of a partition."""


class EdgeNpu(Backend):
    """Supports a few int8 ops, and only in partitions that are worth their transfers."""

    name = "EdgeNpu"
    contract_version = 1
    options_type = EdgeOptions
    options: EdgeOptions

    def supports(self, node: Node[Any]) -> Support:
        if not isinstance(node.op, (*REQUANTIZING, *MOVING)):
            return Support.no(f"no kernel for {node.op.name}")
        for tensor in node.inputs[0], node.output:
            if tensor.dtype != "int8" or not tensor.quantization:
                return Support.no("it only takes quantised int8")
            if not tensor.rank or tensor.shape[-1] % LANES:
                return Support.no(f"channels must be a multiple of {LANES}")
        scales = 16 * node.output.shape[-1]
        if scales + sum(x.type.nbytes for x in (*node.inputs, node.output)) > self.options.edge_memory_kib * 1024:
            return Support.no("its tensors do not fit; see edge-memory-kib")
        return lowering.support(node)

    def stated_accuracy(self, node: Node[Any]) -> Tolerance:
        return Tolerance(steps=1) if isinstance(node.op, REQUANTIZING) else Tolerance()

    def worthwhile(self, graph: Graph) -> Support:
        has_products = any(isinstance(node.op, WEIGHTED) for node in graph.nodes)
        return Support.yes() if has_products else Support.no("without products, the transfers cost more than the work")

    def compile(self, graph: Graph) -> "EdgeWorkload":
        return EdgeWorkload(lowering.lower(graph), self.options.edge_memory_kib * 1024)


def in_float(expr: Expr) -> Expr:
    """The device requantises in float32 and rounds once, which can differ from the reference by a step."""
    if not (isinstance(expr, Call) and expr.function == "rescale"):
        return expr
    x, multiplier, shift = (arg.cast(np.float32) for arg in expr.args)
    scale = multiplier * Call("power", np.float32, Constant(2, np.float32), shift - 31)
    return Call("round_even", np.float32, x * scale).cast(np.int32)


class EdgeWorkload(DeviceWorkload):
    """Like ToyWorkload, with the device's rounding, and with inputs that can stay on the device between partitions."""

    def __init__(self, program: lowering.Program, capacity: int) -> None:
        plan = plan_memory(program.temporaries())
        constants = {view.storage for step in program.primitives for view in step.reads if view.is_constant}
        resident = [*program.inputs, *program.outputs, *constants]
        if (needed := plan.nbytes + sum(storage.nbytes for storage in resident)) > capacity:
            raise TooLargeError(f"it needs {needed} bytes; see edge-memory-kib")
        self.inputs = program.inputs
        self.primitives = [step.replace(value=lowering.transform(step.value, in_float)) for step in program.primitives]
        buffers, arena = {storage: ToyBuffer(storage.nbytes) for storage in resident}, ToyBuffer(plan.nbytes)
        for storage in constants:
            buffers[storage].upload(np.asarray(storage.data))
        self.input_buffers = [buffers[storage] for storage in program.inputs]
        self.output_buffers = [buffers[storage] for storage in program.outputs]
        self.memory = {storage: arena.bytes[start : start + storage.nbytes] for storage, start in plan.offsets.items()}
        self.memory |= {storage: buffer.bytes for storage, buffer in buffers.items()}

    def share_input(self, position: int, source: Buffer) -> bool:
        assert isinstance(source, ToyBuffer)
        self.memory[self.inputs[position]] = source.bytes
        return True

    def launch(self) -> None:
        for primitive in self.primitives:
            execute(primitive, self.memory)

    def close(self) -> None:
        self.memory, self.input_buffers, self.output_buffers = {}, [], []
