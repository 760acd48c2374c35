"""What the runtime sees: the backend, its option, its workload and its buffers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from delegate import BackendUnavailableError, lowering
from delegate.backend import Backend, Buffer, DeviceWorkload, Options, Support, Workload, plan_memory
from delegate.graph import Array, Graph, Node

from .kernels import execute


@dataclass(frozen=True)
class ToyOptions(Options):
    """The common options, plus this backend's own."""

    toy_memory_mib: int = 1024
    """The device's memory. A graph that needs more goes to the next backend."""


class ToyNpu(Backend):
    """Supports every node that can be lowered to primitives."""

    name = "ToyNpu"
    contract_version = 1
    options_type = ToyOptions
    options: ToyOptions

    def describe(self) -> dict[str, str]:
        return {"memory": f"{self.options.toy_memory_mib} MiB"}

    def supports(self, node: Node[Any]) -> Support:
        return lowering.support(node)

    def compile(self, graph: Graph) -> Workload:
        return ToyWorkload(lowering.lower(graph), self.options.toy_memory_mib * 2**20)


class ToyBuffer(Buffer):
    """An array of bytes stands in for device memory, which the host can reach only by copying."""

    def __init__(self, nbytes: int) -> None:
        self.bytes = np.empty(nbytes, np.uint8)

    def upload(self, source: Array) -> None:
        self.bytes[:] = source.reshape(-1).view(np.uint8)

    def download(self, destination: Array) -> None:
        destination.reshape(-1).view(np.uint8)[:] = self.bytes


class ToyWorkload(DeviceWorkload):
    """Lays out a program's tensors in device memory, and runs its primitives in order."""

    def __init__(self, program: lowering.Program, capacity: int) -> None:
        self.primitives = program.primitives
        plan = plan_memory(program.temporaries())
        constants = {view.storage for step in program.primitives for view in step.reads if view.is_constant}
        resident = [*program.inputs, *program.outputs, *constants]
        if (needed := plan.nbytes + sum(storage.nbytes for storage in resident)) > capacity:
            raise BackendUnavailableError(f"it needs {needed} bytes; raise toy-memory-mib")
        buffers = {storage: ToyBuffer(storage.nbytes) for storage in resident}
        for storage, buffer in buffers.items():
            if storage.data is not None:
                buffer.upload(storage.data)
        self.input_buffers = [buffers[storage] for storage in program.inputs]
        self.output_buffers = [buffers[storage] for storage in program.outputs]
        arena = ToyBuffer(plan.nbytes).bytes
        self.memory = {storage: buffer.bytes for storage, buffer in buffers.items()}
        self.memory |= {storage: arena[start : start + storage.nbytes] for storage, start in plan.offsets.items()}

    def launch(self) -> None:
        for primitive in self.primitives:
            execute(primitive, self.memory)
