"""A program that is ready to run on a device."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from delegate.backend import DeviceWorkload, Options, Timing
from delegate.errors import BackendUnavailableError, ExecutionError
from delegate.graph import Array
from delegate.lowering import Program, Storage

from . import forks
from .device import Device, driver_calls
from .kernels import Kernel, kernel_for, prepare
from .linker import Command, link
from .memory import Memory
from .precision import half_storages
from .source import STATUS, Launch
from .transfers import MappedPort, PortBuffer, StagedPort
from .tuning import Tuner

_NO_FAILURE = np.zeros((), np.int32)


class GpuWorkload(DeviceWorkload):
    """It has its own queue, buffers and kernel objects, so that workloads can run in several threads at once."""

    output_buffers: Sequence[PortBuffer]

    def __init__(self, program: Program, device: Device, options: Options) -> None:
        self._device, self._is_profiling = device, options.gpu_enable_profiling
        self._queue = device.new_queue(options.gpu_enable_profiling)
        forks.never_release_in_child(self)
        program = prepare(program, device.target)
        halves = half_storages(program) if options.reduce_fp32_to_fp16 else frozenset()
        self._memory = Memory(program, halves, device, self._queue)

        kernels = [kernel_for(primitive, device.target, halves) for primitive in program.primitives]
        tuner = Tuner(device, options)
        launches, self._commands = self._link(kernels, tuner)
        if tuner.search(kernels, self._commands, self._memory):
            launches, self._commands = self._link(kernels, tuner)
        self._steps = [Timing(kernel.name, 0, kernel.primitive.nodes, kernel.primitive.macs) for kernel in kernels]
        self._messages = [message for launch in launches for message in launch.messages]
        self._clear_status()

        port = MappedPort if device.shares_host_memory else StagedPort
        self._ports = [port(block, True, device, self._queue) for block in self._memory.inputs]
        self._ports += [port(block, False, device, self._queue) for block in self._memory.outputs]
        self._queue.finish()
        buffers: dict[Storage, PortBuffer] = {
            storage: PortBuffer(port, offset) for port in self._ports for storage, offset in port.block.offsets.items()
        }
        self.input_buffers = [buffers[storage] for storage in program.inputs]
        self.output_buffers = [buffers[storage] for storage in program.outputs]
        self._status = buffers[STATUS]
        self._has_failed = False

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        with driver_calls(self._device.name):
            super().run(inputs, outputs)

    def launch(self) -> None:
        self._enqueue(self._queue)

    def wait(self) -> None:
        self._queue.finish()
        for buffer in self.output_buffers:
            buffer.deliver()
        if self._messages and (code := int(self._status.like(_NO_FAILURE))):
            self._has_failed = True
            raise ExecutionError(self._messages[code - 1])

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        with driver_calls(self._device.name):
            queue = self._queue if self._is_profiling else self._device.new_queue(profiling=True)
            self._upload(inputs)
            uploads, kernels, downloads = self._enqueue(queue)
            self._download(outputs)
            queue.finish()
            self.wait()
            return [
                Timing("upload", _seconds(*uploads), transfer=True),
                *(dataclasses.replace(s, seconds=_seconds(e)) for s, e in zip(self._steps, kernels, strict=True)),
                Timing("download", _seconds(*downloads), transfer=True),
            ]

    def _enqueue(self, queue: cl.CommandQueue) -> tuple[list[cl.Event], list[cl.Event], list[cl.Event]]:
        enqueue = cl.enqueue_nd_range_kernel
        try:
            uploads = [event for port in self._ports for event in port.hand_over(queue)]
            if self._has_failed:
                self._clear_status(queue)
            kernels = [enqueue(queue, *command) for command in self._commands]
        finally:
            downloads = [event for port in self._ports for event in port.take_back(queue)]
        return uploads, kernels, downloads

    def _clear_status(self, queue: cl.CommandQueue | None = None) -> None:
        buffer, offset = self._memory.locate(STATUS)
        cl.enqueue_copy(queue or self._queue, buffer, _NO_FAILURE, dst_offset=offset)
        self._has_failed = False

    def _link(self, kernels: Sequence[Kernel[Any, Any]], tuner: Tuner) -> tuple[list[Launch], list[Command]]:
        """Only a compiled kernel knows how large its groups may be. One that asks too much is written again."""
        launches = [kernel.launch(tuner.choose(kernel)) for kernel in kernels]
        while None in (commands := link(launches, self._device, self._memory)):
            for index in (index for index, command in enumerate(commands) if command is None):
                kernel, limit = kernels[index], launches[index].group_size // 2
                if not limit:
                    raise BackendUnavailableError(
                        f"{self._device.name} cannot run a {kernel.name} kernel; choose another gpu-device"
                    )
                smaller = kernel_for(
                    kernel.primitive, dataclasses.replace(kernel.target, group_limit=limit), kernel.halves
                )
                launches[index] = smaller.launch(smaller.default())
        return launches, [command for command in commands if command]


def _seconds(*events: cl.Event) -> float:
    return sum(int(event.profile.end - event.profile.start) for event in events) * 1e-9
