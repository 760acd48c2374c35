"""A program that is ready to run on a device."""

from __future__ import annotations

import ctypes
import dataclasses
import logging
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

from delegate.backend import Blob, Buffer, DeviceWorkload, NativeEntry, Options, Timing
from delegate.backend.contract import StatefulWorkload
from delegate.errors import ExecutionError

from ..device import process
from ..device.device import Device, driver_calls, driver_failure
from .calls import NativeCall, Script
from .commands import Launcher, commands_of, seconds
from .executable import Executable
from .transfers import Span, Transfers, copies

if TYPE_CHECKING:
    from delegate.graph import Array

log = logging.getLogger("delegate")
_NO_FAILURE = np.zeros((), np.int32)
_STATUS = -1  # the position given to the status word, which is not one of a run's tensors


class GpuWorkload(DeviceWorkload, StatefulWorkload):
    """GpuAcc's workload. Each has its own queue, buffers and kernel objects, so several can run concurrently."""

    _needs_closing = False
    input_buffers: Sequence[Span]
    output_buffers: Sequence[Span]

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
        process.never_release_in_child(self)
        self._commands = commands_of(executable.source, executable.launches, buffers, device)
        self._launcher = Launcher(self._commands, self._queue, device)
        self._steps = [Timing(label, 0, tuple(nodes), macs) for label, nodes, macs in executable.steps]
        self.input_buffers, self.output_buffers, (self._status,) = (
            [Span(buffers[block], offset, nbytes, self._queue) for block, offset, nbytes in locations]
            for locations in (executable.inputs, executable.outputs, [executable.status])
        )
        self._status.upload(_NO_FAILURE)
        self._sources: dict[int, Span] = {}
        self._successors: Mapping[int, int] = {}
        self._prepared: tuple[object, Script, Transfers] | None = None

    @property
    def native(self) -> NativeEntry:  # type: ignore[override]  # nobody else sets it
        with driver_calls(self._device.name):
            script = self._script()
        return NativeEntry(script.function, script.context, self._explain)

    def save(self) -> Sequence[Blob]:
        return [self._executable.to_blob(), *self._constants]

    def share_input(self, position: int, source: Buffer) -> bool:
        if isinstance(source, Span) and source.block.context == self._device.context:
            self._sources[position] = source
        return position in self._sources

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        with driver_calls(self._device.name):
            status = self._script().run([array.ctypes.data for array in (*inputs, *outputs)])
        if status:
            raise ExecutionError(self._explain(status))

    def launch(self) -> None:
        self._enqueue(self._queue)

    def wait(self) -> None:
        self._queue.finish()
        if message := self._take_message():
            raise ExecutionError(message)

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        with driver_calls(self._device.name):
            queue = self._queue if self._is_profiling else self._device.new_queue(profiling=True)
            start = time.perf_counter()
            self._upload(inputs)
            self._queue.finish()
            upload = time.perf_counter() - start
            times = list(map(seconds, self._enqueue(queue)))
            self.wait()
            start = time.perf_counter()
            self._download(outputs)
            download = time.perf_counter() - start
            return [
                Timing("upload", upload, transfer=True),
                *(dataclasses.replace(s, seconds=each) for s, each in zip(self._steps, times, strict=True)),
                Timing("download", download, transfer=True),
            ]

    def keep_state(self, successors: Mapping[int, int], values: Sequence[Array]) -> bool:
        with driver_calls(self._device.name):
            for position, value in zip(successors, values, strict=True):
                self.input_buffers[position].upload(value)
        self._successors = self.in_place = successors
        return True

    def return_state(self, values: Sequence[Array]) -> None:
        with driver_calls(self._device.name):
            for position, value in zip(self._successors, values, strict=True):
                self.input_buffers[position].download(value)
        self._successors = self.in_place = {}

    def _enqueue(self, queue: cl.CommandQueue) -> list[list[cl.Event]]:
        """Enqueue a run's launches, and return the events by which each can be timed."""
        Script(self._copies()).run()
        self._queue.finish()
        return [command.enqueue(queue) for command in self._commands]

    def _copies(self) -> list[NativeCall]:
        return copies([(source, self.input_buffers[at]) for at, source in self._sources.items()])

    def _script(self) -> Script:
        """The calls of a whole run. They are built on first use, when it is known which tensors stay on the device."""
        resident = self.resident_inputs, self.resident_outputs, self._successors
        if self._prepared is None or self._prepared[0] != resident:
            self._prepared = resident, *self._write_script()
        return self._prepared[1]

    def _write_script(self) -> tuple[Script, Transfers]:
        count, state = len(self.input_buffers), self._successors
        kept_in, kept_out = {*self.resident_inputs, *state}, {*self.resident_outputs, *state.values()}
        inputs = {at: span for at, span in enumerate(self.input_buffers) if at not in kept_in}
        outputs = {count + at: span for at, span in enumerate(self.output_buffers) if at not in kept_out}
        may_fail = bool(self._executable.messages)
        transfers = Transfers(
            inputs, outputs | ({_STATUS: self._status} if may_fail else {}), self._device, bool(state)
        )
        calls = [NativeCall("getpid", [], expected=os.getpid()), *transfers.uploads, *self._copies()]
        calls += [*self._launcher.calls, *transfers.downloads, NativeCall("clFinish", [self._queue.int_ptr])]
        if may_fail:
            calls.append(
                NativeCall("memcmp", [transfers.addresses[_STATUS], (ctypes.c_size_t * 1)(), self._status.nbytes])
            )
        # Update the state last, so that a failed run leaves it unchanged. Only the next run waits for these copies.
        calls += copies([(self.output_buffers[new], self.input_buffers[old]) for old, new in state.items()])
        launches = sum(len(command.pieces) for command in self._commands)
        up, down = (sum(span.nbytes for span in side.values()) for side in (inputs, outputs))
        log.info("a run on GpuAcc is %d launches, with %d bytes to the device and %d back", launches, up, down)
        return Script([*calls, *transfers.deliveries]), transfers

    def _explain(self, status: int) -> str:
        """The message of a run that failed on its data. Any other failure is raised as a driver error."""
        with driver_calls(self._device.name):
            function, result = self._script().failure(status)
            self._queue.finish()  # the driver may still be using the caller's tensors
            if message := self._take_message():
                return message
        names = {code: name for name, code in vars(cl.status_code).items() if isinstance(code, int)}
        raise driver_failure(self._device.name, f"{function}: {names.get(result, result)}")

    def _take_message(self) -> str:
        """The message of the `Require` that failed, or "". Resets the status."""
        code = _NO_FAILURE.copy()
        self._status.download(code)
        if not code:
            return ""
        self._status.upload(_NO_FAILURE)
        return self._executable.messages[int(code) - 1]
