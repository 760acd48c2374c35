"""Builds launches into one program, and binds their arguments."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from .device import Device
from .memory import Memory
from .source import STATUS, Launch, kernel_name, program_text

_INT = struct.Struct("<i")


class Command(NamedTuple):
    """The arguments of `enqueue_nd_range_kernel`. Each command has a kernel object of its own, bound once."""

    kernel: cl.Kernel
    items: tuple[int]
    group_size: tuple[int]


def link(launches: Sequence[Launch], device: Device, memory: Memory) -> list[Command | None]:
    """A command for each launch, or None if its kernel, once compiled, turns out to exceed a limit of the device.

    The status that a failed requirement leaves is 1 more than its index among the messages of all the launches.
    """
    texts = {text: index for index, text in enumerate(dict.fromkeys(launch.text for launch in launches))}
    if not texts:
        return []
    program = device.compiler.build(program_text(list(texts), device.target))
    commands: list[Command | None] = []
    first_code = 1
    for launch in launches:
        kernel = cl.Kernel(program, kernel_name(texts[launch.text]))
        for index, argument in enumerate(_arguments(launch, memory, first_code)):
            kernel.set_arg(index, _INT.pack(argument) if isinstance(argument, int) else argument)
        first_code += len(launch.messages)
        fits = _fits(kernel, launch.group_size, device)
        commands.append(Command(kernel, (launch.items,), (launch.group_size,)) if fits else None)
    return commands


def _arguments(launch: Launch, memory: Memory, first_code: int) -> list[cl.Buffer | int]:
    arguments: list[cl.Buffer | int] = []
    for pointer in launch.pointers:
        buffer, offset = memory.locate(pointer.view.storage)
        arguments += [buffer, offset // pointer.element_bytes + pointer.view.offset]
    arguments += launch.numbers
    if launch.messages:
        buffer, offset = memory.locate(STATUS)
        arguments += [buffer, offset // _INT.size, first_code]
    return arguments


def _fits(kernel: cl.Kernel, group_size: int, device: Device) -> bool:
    info = cl.kernel_work_group_info
    return (
        kernel.get_work_group_info(info.WORK_GROUP_SIZE, device.handle) >= group_size
        and kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device.handle) <= device.target.local_bytes
    )
