"""A program that is ready to run on a device."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

from delegate.backend import Blob, DeviceWorkload, Options, Timing
from delegate.errors import ExecutionError

from . import forks
from .device import Device, driver_calls
from .executable import Executable, commands_of
from .transfers import MappedPort, PortBuffer, StagedPort

if TYPE_CHECKING:
    from delegate.graph import Array

_NO_FAILURE = np.zeros((), np.int32)


class GpuWorkload(DeviceWorkload):
    """It has its own queue, buffers and kernel objects, so that workloads can run in several threads at once."""

    output_buffers: Sequence[PortBuffer]

    def __init__(
        self,
        executable: Executable,
        constants: Sequence[Blob],
        buffers: Sequence[cl.Buffer],
        device: Device,
        options: Options,
    ) -> None:
        """`buffers` are those that `allocate` gives for the executable's blocks and these constants."""
        self._executable, self._constants, self._buffers = executable, constants, buffers
        self._device, self._is_profiling = device, options.gpu_enable_profiling
        self._queue = device.new_queue(options.gpu_enable_profiling)
        forks.never_release_in_child(self)
        self._commands = commands_of(executable.source, executable.launches, buffers, device)
        self._steps = [Timing(label, 0, tuple(nodes), macs) for label, nodes, macs in executable.steps]
        self._messages = executable.messages
        self._clear_status()

        port = MappedPort if device.shares_host_memory else StagedPort
        ports = {
            position: port(buffers[position], block.role == "inputs", device, self._queue)
            for position, block in enumerate(executable.blocks)
            if block.role in ("inputs", "outputs")
        }
        self._ports = list(ports.values())
        self._queue.finish()
        self.input_buffers = [PortBuffer(ports[block], offset) for block, offset in executable.inputs]
        self.output_buffers = [PortBuffer(ports[block], offset) for block, offset in executable.outputs]
        self._status = PortBuffer(ports[executable.status.block], executable.status.offset)

    def save(self) -> Sequence[Blob]:
        return [self._executable.to_blob(), *self._constants]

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
        block, offset = self._executable.status
        cl.enqueue_copy(queue or self._queue, self._buffers[block], _NO_FAILURE, dst_offset=offset)
        self._has_failed = False


def _seconds(*events: cl.Event) -> float:
    return sum(int(event.profile.end - event.profile.start) for event in events) * 1e-9
