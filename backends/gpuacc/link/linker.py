"""Builds launches into one program, and binds their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from ..codegen.source import STATUS, Launch, kernel_name, program_text
from ..device.device import Device
from ..runtime.commands import Command, commands_of
from ..runtime.executable import BoundLaunch
from .memory import Memory


class Linked(NamedTuple):
    """A built program, with a command for each launch."""

    source: str
    launches: list[BoundLaunch]
    commands: list[Command | None]
    """None where a kernel, once compiled, turns out to exceed a limit of the device."""


def link(launches: Sequence[Launch], device: Device, memory: Memory) -> Linked:
    """Build one program for all the launches. Their error messages are numbered from 1, for the status word."""
    texts = {text: index for index, text in enumerate(dict.fromkeys(launch.text for launch in launches))}
    bound, first_code = [], 1
    for launch in launches:
        arguments = _arguments(launch, memory, first_code)
        name = kernel_name(texts[launch.text])
        bound.append(BoundLaunch(name, arguments, launch.items, launch.group_size, launch.work))
        first_code += len(launch.messages)
    source = program_text(list(texts), device.target)
    commands = commands_of(source, bound, memory.buffers, device)
    return Linked(source, bound, [x if _fits(x.kernel, x.group_size, device) else None for x in commands])


def _arguments(launch: Launch, memory: Memory, first_code: int) -> list[int | Sequence[int]]:
    arguments: list[int | Sequence[int]] = []
    for pointer in launch.pointers:
        block, offset, _ = memory.locations[pointer.view.storage]
        arguments += [[block], offset // pointer.element_bytes + pointer.view.offset]
    arguments += launch.numbers
    if launch.messages:
        block, offset, _ = memory.locations[STATUS]
        arguments += [[block], offset // STATUS.nbytes, first_code]
    return arguments


def _fits(kernel: cl.Kernel, group_size: int, device: Device) -> bool:
    info = cl.kernel_work_group_info
    return (
        kernel.get_work_group_info(info.WORK_GROUP_SIZE, device.handle) >= group_size
        and kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device.handle) <= device.target.local_bytes
    )
