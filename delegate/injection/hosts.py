"""Opens a program's model with the delegate, or without it if that fails."""

from __future__ import annotations

import functools
import inspect
import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import describe_error
from ..text import one_line, printable
from ..tflite import Delegate
from ..tflite.host import internals
from ..tflite.host.flatbuffer import FlatModel
from . import settings
from .stand_in import StandIn

_CPU = 1  # LiteRT's HardwareAccelerator.CPU
_WITHOUT_A_DEVICE = {"cpuacc", "cpuref"}


class LoadRequest:
    """An intercepted call to one of the host's functions that open a model."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        note: Callable[[str], None],
    ) -> None:
        self.function, self._note = function, note
        self._as_asked = functools.partial(function, *arguments, **keywords)
        try:
            self.arguments = dict(inspect.signature(function).bind(*arguments, **keywords).arguments)
        except TypeError:  # the host will raise its own error for these arguments
            self.arguments = {}

    def leave(self, reason: str) -> Any:
        """Open the model without the delegate, and record the reason."""
        opened = self._as_asked()
        self._note(printable(f"left {self._model_name()} ({reason})"))
        return opened

    def take(self, open_with: Callable[[Delegate], Any]) -> Any:
        """Open the model with the delegate. If that fails, fall back to `leave`, which raises if the model is bad."""
        options = settings.current()
        try:
            ours = Delegate(**options)
            opened = open_with(ours)
        except Exception as error:
            if options["disable_tflite_runtime_fallback"]:
                raise
            reason = one_line(describe_error(error))
        else:
            self._note(printable(self._summary(ours)))
            return opened
        return self.leave(reason)

    def _summary(self, ours: Delegate) -> str:
        report = ours.report()
        if not (backends := [node.backend for node in report if node.backend]):
            return f"left {self._model_name()} (no backend took a node; see delegate explain)"
        where = ", ".join(dict.fromkeys(backends))
        return f"took {self._model_name()} ({len(backends)} of {len(report)} nodes on {where})"

    def _model_name(self) -> str:
        if path := self.arguments.get("model_path"):
            return os.path.basename(os.fsdecode(path))
        return f"a model of {len(self.arguments.get('model_content') or self.arguments.get('model_data', '')):,} bytes"


def open_interpreter(request: LoadRequest) -> None:
    """Handle a call to `Interpreter.__init__`."""
    if request.arguments.get("experimental_preserve_all_tensors"):
        request.leave("the program preserves all its tensors, which fused kernels would not write")
    else:
        request.take(functools.partial(_initialize, request.function, request.arguments))


def _initialize(initialize: Callable[..., None], given: Mapping[str, Any], ours: Delegate) -> None:
    own = given.get("experimental_delegates") or ()
    arguments = {**given, "experimental_delegates": [*own, ours]}
    interpreter = arguments.pop("self")
    initialize(interpreter, **arguments)
    if not any(node.backend for node in ours.report()):
        return
    if ours.options.cached_network_filepath:  # that file is for the original model, not for a copy with more outputs
        options: dict[str, Any] = settings.current() | {"cached_network_filepath": "", "save_cached_network": False}
        arguments["experimental_delegates"] = [*own, Delegate(**options)]
    reopen = functools.partial(_reopen, initialize, arguments, internals.op_registerers(interpreter))
    has_device = not _WITHOUT_A_DEVICE.issuperset(map(str.lower, ours.options.backends))
    model = FlatModel(arguments.get("model_content") or _mapped(arguments["model_path"]))
    stand_in = StandIn(internals.native_object(interpreter), model, reopen, has_device)
    internals.replace_native_object(interpreter, stand_in)


def _mapped(path: str) -> mmap.mmap:
    """Map the model's file now, because the program may delete it once the model is open."""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _reopen(initialize: Callable[..., None], arguments: Mapping[str, Any], registerers: object, content: bytes) -> Any:
    """Open another model with the same arguments, and return its native interpreter. Skips the program's subclass."""
    interpreter = object.__new__(initialize.__globals__["Interpreter"])
    internals.set_op_registerers(interpreter, registerers)
    initialize(interpreter, **{**arguments, "model_path": None, "model_content": content})
    return internals.native_object(interpreter)


def open_compiled_model(request: LoadRequest) -> Any:
    """Handle a call to `CompiledModel.from_file` or `from_buffer`."""
    from ..tflite.run.plugin import Loan

    arguments = request.arguments
    if Loan.pending():  # the call comes from delegate.compiled_model
        return request.leave("the program gives it a delegate of its own")
    hardware = getattr(arguments.get("options"), "hardware_accelerators", arguments.get("hardware_accel"))
    if (hardware or _CPU) != _CPU:
        return request.leave("the program asks for LiteRT's GPU or NPU, whose place we would take")
    return request.take(functools.partial(_create, request.function, arguments))


def _create(create: Callable[..., Any], arguments: Mapping[str, Any], ours: Delegate) -> Any:
    from ..tflite.run import accelerator

    environment = accelerator.environment_with_library()
    return accelerator.create_with(ours, lambda: create(**{**arguments, "environment": environment}))
