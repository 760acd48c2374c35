"""Copies inputs and outputs between the host and the device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from delegate.backend import Buffer

from ..device.device import Device
from .calls import NativeCall, TensorAddress
from .executable import ALIGNMENT

if TYPE_CHECKING:
    from delegate.graph import Array

_WIDEST_GAP = 4096  # bytes; copying a gap this wide between two tensors is cheaper than a second command


@dataclass(frozen=True)
class Span(Buffer):
    """One tensor in a block."""

    block: cl.Buffer
    offset: int
    nbytes: int
    queue: cl.CommandQueue

    def upload(self, source: Array) -> None:
        if self.nbytes:
            cl.enqueue_copy(self.queue, self.block, _bytes(source), dst_offset=self.offset)

    def download(self, destination: Array) -> None:
        if self.nbytes:
            cl.enqueue_copy(self.queue, _bytes(destination), self.block, src_offset=self.offset)


def copies(pairs: Iterable[tuple[Span, Span]]) -> list[NativeCall]:
    """Calls that copy each (source, target) pair on the device. Pairs that are adjacent on both sides are merged."""
    merged: list[tuple[Span, Span]] = []
    for source, target in sorted((pair for pair in pairs if pair[1].nbytes), key=lambda pair: pair[1].offset):
        if merged and source.block is merged[-1][0].block and target.block is merged[-1][1].block:
            first_source, first = merged[-1]
            distance = target.offset - first.offset
            if distance == source.offset - first_source.offset and distance < first.nbytes + ALIGNMENT:
                merged[-1] = first_source, replace(first, nbytes=distance + target.nbytes)
                continue
        merged.append((source, target))
    return [
        NativeCall(
            "clEnqueueCopyBuffer", [b.queue.int_ptr, a.block.int_ptr, b.block.int_ptr, a.offset, b.offset, b.nbytes]
        )
        for a, b in merged
    ]


class Transfers:
    """The calls that upload and download a run's tensors, given by position, and the pinned memory that they use.

    Neighbouring tensors in a block are moved by one command, through pinned memory, which a device can access directly.
    A device that shares the host's memory gains nothing from pinning, so there a lone tensor is copied directly.
    """

    def __init__(
        self, inputs: Mapping[int, Span], outputs: Mapping[int, Span], device: Device, has_state: bool
    ) -> None:
        """A merged upload overwrites the gaps between its tensors, so with `has_state` only adjacent ones merge."""
        self._device = device
        self._pinned: list[Any] = []
        self.uploads: list[NativeCall] = []
        self.downloads: list[NativeCall] = []
        self.deliveries: list[NativeCall] = []
        """Copies from pinned memory to the outputs, made after the downloads have finished."""
        self.addresses: dict[int, int] = {}
        """The address in pinned memory of each tensor that is not copied directly."""
        for spans in _neighbours(inputs, ALIGNMENT - 1 if has_state else _WIDEST_GAP):
            command, staged = self._move("clEnqueueWriteBuffer", spans)
            self.uploads += [NativeCall("memcpy", [at, tensor, nbytes], None) for tensor, at, nbytes in staged]
            self.uploads.append(command)
        for spans in _neighbours(outputs, _WIDEST_GAP):
            command, staged = self._move("clEnqueueReadBuffer", spans)
            self.downloads.append(command)
            self.deliveries += [NativeCall("memcpy", [tensor, at, nbytes], None) for tensor, at, nbytes in staged]

    def _move(
        self, function: str, spans: Mapping[int, Span]
    ) -> tuple[NativeCall, list[tuple[TensorAddress, int, int]]]:
        """The transfer command, and (tensor, pinned address, size) for each tensor that goes through pinned memory."""
        (position, first), *_ = spans.items()
        nbytes = max(span.offset + span.nbytes for span in spans.values()) - first.offset
        command = first.queue.int_ptr, first.block.int_ptr, False, first.offset, nbytes
        if self._device.shares_host_memory and len(spans) == 1 and position >= 0:
            return NativeCall(function, [*command, TensorAddress(position)]), []
        host = _pin(nbytes, first.queue, cl.map_flags.READ | cl.map_flags.WRITE)
        self._pinned.append(host)
        self.addresses.update({at: host.ctypes.data + span.offset - first.offset for at, span in spans.items()})
        staged = [(TensorAddress(at), self.addresses[at], span.nbytes) for at, span in spans.items() if at >= 0]
        return NativeCall(function, [*command, host.ctypes.data]), staged


def _neighbours(spans: Mapping[int, Span], widest_gap: int) -> Iterator[dict[int, Span]]:
    run: dict[int, Span] = {}
    block, end = None, 0
    for position, span in sorted(spans.items(), key=lambda item: (item[1].block.int_ptr, item[1].offset)):
        if not span.nbytes:
            continue
        if run and (span.block is not block or span.offset > end + widest_gap):
            yield run
            run = {}
        run[position], block, end = span, span.block, span.offset + span.nbytes
    if run:
        yield run


def _pin(nbytes: int, queue: cl.CommandQueue, access: Any) -> Any:
    buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
    return cl.enqueue_map_buffer(queue, buffer, access, 0, (nbytes,), np.dtype(np.uint8))[0]


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
