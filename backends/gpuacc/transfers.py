"""Moves inputs and outputs. All the tensors of a block travel in one command."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from delegate.backend import Buffer

from .device import Device

if TYPE_CHECKING:
    from delegate.graph import Array


class Port(ABC):
    """The host's side of a block. Between runs, the host may use the bytes in `host`."""

    host: Array

    def __init__(self, buffer: cl.Buffer, is_input: bool, device: Device, queue: cl.CommandQueue) -> None:
        self.buffer, self._is_input = buffer, is_input

    @abstractmethod
    def hand_over(self, queue: cl.CommandQueue) -> Sequence[cl.Event]:
        """Before the kernels."""

    @abstractmethod
    def take_back(self, queue: cl.CommandQueue) -> Sequence[cl.Event]:
        """After the kernels. `host` is valid once the queue has finished."""


class MappedPort(Port):
    """For a device that shares the host's memory: the block itself is mapped while no kernel runs."""

    def __init__(self, buffer: cl.Buffer, is_input: bool, device: Device, queue: cl.CommandQueue) -> None:
        super().__init__(buffer, is_input, device, queue)
        self._mapping: Any = None
        self.take_back(queue)

    def hand_over(self, queue: cl.CommandQueue) -> Sequence[cl.Event]:
        mapping, self._mapping = self._mapping, None
        return [mapping.release(queue)] if mapping else []  # a run that was interrupted left it unmapped

    def take_back(self, queue: cl.CommandQueue) -> Sequence[cl.Event]:
        if self._mapping:
            return []
        self.host, event = _map(queue, self.buffer, cl.map_flags.WRITE if self._is_input else cl.map_flags.READ)
        self._mapping = self.host.base
        return [event]


class StagedPort(Port):
    """For a device with memory of its own: copies go through pinned host memory, which it can reach directly."""

    def __init__(self, buffer: cl.Buffer, is_input: bool, device: Device, queue: cl.CommandQueue) -> None:
        super().__init__(buffer, is_input, device, queue)
        pinned = cl.Buffer(device.context, cl.mem_flags.ALLOC_HOST_PTR, buffer.size)
        self.host, _ = _map(queue, pinned, cl.map_flags.READ | cl.map_flags.WRITE)
        self._copy: Sequence[cl.Event] = []  # PyOpenCL waits for a copy when its event is dropped

    def hand_over(self, queue: cl.CommandQueue) -> Sequence[cl.Event]:
        if not self._is_input:
            return []
        self._copy = [cl.enqueue_copy(queue, self.buffer, self.host, is_blocking=False)]
        return self._copy

    def take_back(self, queue: cl.CommandQueue) -> Sequence[cl.Event]:
        if self._is_input:
            return []
        self._copy = [cl.enqueue_copy(queue, self.host, self.buffer, is_blocking=False)]
        return self._copy


class PortBuffer(Buffer):
    """One tensor in a port."""

    def __init__(self, port: Port, offset: int) -> None:
        self._port, self._offset = port, offset
        self._destination: Array | None = None

    def upload(self, source: Array) -> None:
        self.like(source)[...] = source

    def download(self, destination: Array) -> None:
        self._destination = destination

    def deliver(self) -> None:
        """Complete a download, once the queue has finished."""
        destination, self._destination = self._destination, None
        if destination is not None:
            destination[...] = self.like(destination)

    def like(self, array: Array) -> Array:
        """The tensor in the host's memory, with the shape and the type of `array`."""
        return np.ndarray(array.shape, array.dtype, self._port.host, self._offset)


def _map(queue: cl.CommandQueue, buffer: cl.Buffer, flags: Any) -> Any:
    """The bytes, and the event after which they may be used."""
    return cl.enqueue_map_buffer(queue, buffer, flags, 0, (buffer.size,), np.dtype(np.uint8), is_blocking=False)
