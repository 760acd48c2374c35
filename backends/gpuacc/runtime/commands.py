"""Kernels with their arguments bound, and the ways to start them."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Iterator, Sequence
from ctypes import c_int32, c_size_t, c_void_p
from typing import Any, NamedTuple

import pyopencl as cl

from ..device.device import Device
from ..target import ceil_divide
from .calls import NativeCall, symbol
from .executable import BoundLaunch

_INT = struct.Struct("<i")


class Command(NamedTuple):
    """A launch with its own kernel object, so that its arguments are set only once."""

    kernel: cl.Kernel
    group_size: int
    pieces: Sequence[range]
    """The work-items of each launch. There are several if one launch might outlast a display's watchdog."""
    work: int
    """A rough count of the operations in one piece."""

    def enqueue(self, queue: cl.CommandQueue) -> list[cl.Event]:
        """Enqueue and flush each piece, and return their events."""
        events = []
        for piece in self.pieces:
            offset = (piece.start,) if piece.start else None
            events.append(cl.enqueue_nd_range_kernel(queue, self.kernel, (len(piece),), (self.group_size,), offset))
            queue.flush()
        return events

    def ranges(self) -> Iterator[tuple[Any, ...]]:
        """For each piece, OpenCL's arguments: the kernel, the dimensions, the offset, the items and the group size."""
        for piece in self.pieces:
            offset, items, group_size = ((c_size_t * 1)(n) for n in (piece.start, len(piece), self.group_size))
            yield self.kernel.int_ptr, 1, offset if piece.start else 0, items, group_size


def commands_of(
    source: str, launches: Sequence[BoundLaunch], buffers: Sequence[cl.Buffer], device: Device
) -> list[Command]:
    """Build the program, and make a command of each launch."""
    if not launches:
        return []
    program, commands = device.compiler.build(source), []
    for launch in launches:
        kernel = cl.Kernel(program, launch.kernel)
        for index, argument in enumerate(launch.arguments):
            kernel.set_arg(index, _INT.pack(argument) if isinstance(argument, int) else buffers[argument[0]])
        # Give each piece at least one group per compute unit, since a smaller piece would take just as long.
        groups, target = launch.items // launch.group_size, device.target
        groups = max(ceil_divide(groups, ceil_divide(launch.work + 1, target.launch_limit)), target.compute_units)
        items = groups * launch.group_size
        pieces = [range(start, min(start + items, launch.items)) for start in range(0, launch.items, items)]
        commands.append(Command(kernel, launch.group_size, pieces, launch.work // len(pieces)))
    return commands


def seconds(events: Sequence[cl.Event]) -> float:
    """The events' total time. It waits for each, since Mesa's `finish` returns at once from a flushed queue."""
    for event in events:
        event.wait()
    return sum(int(event.profile.end - event.profile.start) for event in events) * 1e-9


class Launcher:
    """Holds the `calls` that start the commands in order, and keeps alive the objects that they point to."""

    def __init__(self, commands: Sequence[Command], queue: cl.CommandQueue, device: Device) -> None:
        self._commands, self._queue, self._device = commands, queue, device
        work = sum(command.work * len(command.pieces) for command in commands)
        is_recorded = device.target.has_command_buffers and len(commands) > 1 and work <= device.target.launch_limit
        self.calls = (is_recorded and self._replay()) or list(self._one_by_one())

    def _one_by_one(self) -> Iterator[NativeCall]:
        """Enqueue each piece. A watchdog times everything submitted at once, so flush after each long stretch."""
        queue, unflushed = self._queue.int_ptr, 0
        for command in self._commands:
            for arguments in command.ranges():
                if unflushed + command.work > self._device.target.launch_limit:
                    yield NativeCall("clFlush", [queue])
                    unflushed = 0
                yield NativeCall("clEnqueueNDRangeKernel", [queue, *arguments])
                unflushed += command.work

    def _replay(self) -> list[NativeCall]:
        """Record a command buffer, and return the call that replays it; or [] if the driver cannot record it."""
        lookup = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p)(
            symbol("clGetExtensionFunctionAddressForPlatform")
        )
        names = [f"cl{verb}CommandBufferKHR" for verb in ("Create", "Finalize", "Enqueue", "Release")]
        platform = self._device.handle.platform.int_ptr
        functions = [lookup(platform, name.encode()) for name in (*names, "clCommandNDRangeKernelKHR")]
        if not all(functions):
            return []
        create, finalize, enqueue, release, record = functions
        recording = _call(create, 1, (c_void_p * 1)(self._queue.int_ptr), 0, 0, result=c_void_p)
        if not recording:
            return []
        weakref.finalize(self, _call, release, recording).atexit = False
        before: tuple[Any, ...] = (0, 0)
        for arguments in (arguments for command in self._commands for arguments in command.ranges()):
            # make each wait for the one before; not every version of the extension implies that
            point = (ctypes.c_uint32 * 1)()
            if _call(record, recording, 0, 0, *arguments, *before, point, 0):
                return []
            before = (1, point)
        return [] if _call(finalize, recording) else [NativeCall(names[2], [0, 0, recording], function=enqueue)]


def _call(function: int, *arguments: Any, result: Any = c_int32) -> int:
    return int(ctypes.CFUNCTYPE(result, *[c_void_p] * len(arguments))(function)(*arguments) or 0)
