"""Compiles a lowered program into a workload."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from delegate.backend import Options
from delegate.errors import BackendUnavailableError
from delegate.lowering import Program

from .codegen.source import STATUS, Launch
from .device.device import Device
from .kernels import ChainKernel, Kernel, chained, kernel_for, prepare
from .link.linker import Linked, link
from .link.memory import Memory, half_storages
from .link.tuning import Tuner
from .runtime.executable import Executable
from .runtime.workload import GpuWorkload


def build_workload(program: Program, device: Device, options: Options) -> GpuWorkload:
    """Choose kernels, plan memory, compile, and tune if the options ask for that."""
    program = prepare(program, device.target)
    halves = half_storages(program) if options.reduce_fp32_to_fp16 else frozenset()
    tuner = Tuner(device, options)
    kernels = tuner.without_slow_chains(
        chained([kernel_for(primitive, device.target, halves) for primitive in program.primitives])
    )
    memory = Memory(dataclasses.replace(program, primitives=tuple(x.primitive for x in kernels)), halves, device)
    kernels, launches, linked = _link(kernels, tuner, device, memory)
    if tuner.search(kernels, [command for command in linked.commands if command], memory):
        kernels, launches, linked = _link(tuner.without_slow_chains(kernels), tuner, device, memory)
    executable = Executable(
        linked.source,
        linked.launches,
        memory.blocks,
        [memory.locations[storage] for storage in program.inputs],
        [memory.locations[storage] for storage in program.outputs],
        memory.locations[STATUS],
        [message for launch in launches for message in launch.messages],
        [(kernel.name, kernel.primitive.nodes, kernel.primitive.macs) for kernel in kernels],
    )
    return GpuWorkload(executable, memory.constants, memory.buffers, device, options)


def _link(
    kernels: Sequence[Kernel[Any, Any]], tuner: Tuner, device: Device, memory: Memory
) -> tuple[list[Kernel[Any, Any]], list[Launch], Linked]:
    """Link the kernels, retrying those that exceed a limit on group size, which is known only after compiling.

    Such a kernel is generated again with smaller groups, and such a chain is split into its members.
    """
    kernels, launches = list(kernels), [kernel.launch(tuner.choose(kernel)) for kernel in kernels]
    while None in (linked := link(launches, device, memory)).commands:
        for index in reversed([index for index, command in enumerate(linked.commands) if command is None]):
            kernel, limit = kernels[index], launches[index].group_size // 2
            if isinstance(kernel, ChainKernel):
                kernels[index : index + 1] = kernel.members
                launches[index : index + 1] = (member.launch(tuner.choose(member)) for member in kernel.members)
                continue
            if not limit:
                raise BackendUnavailableError(
                    f"{device.name} cannot run a {kernel.name} kernel; choose another gpu-device"
                )
            smaller = kernel_for(kernel.primitive, dataclasses.replace(kernel.target, group_limit=limit), kernel.halves)
            launches[index] = smaller.launch(smaller.default())
    return kernels, launches, linked
