"""Changes the hosts' classes in place, which also reaches subclasses and names that were imported earlier."""

from __future__ import annotations

import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import DelegateError
from . import ledger, settings

if TYPE_CHECKING:
    from ..tflite import Delegate

_CPU = 1  # of LiteRT's HardwareAccelerator


def patch_interpreter(interpreter: Any) -> None:
    interpreter.__init__ = _intercepted(interpreter.__init__, _open_interpreter)
    interpreter.get_tensor = _explaining(interpreter.get_tensor)


def patch_compiled_model(compiled_model: Any) -> None:
    for name in "from_file", "from_buffer":
        setattr(compiled_model, name, classmethod(_intercepted(getattr(compiled_model, name).__func__, _open_compiled)))


def _intercepted(function: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    """`replacement` gets the function, its arguments by name, and the delegate's options."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def intercept(*arguments: Any, **keywords: Any) -> Any:
        if (options := settings.current()) is None:
            return function(*arguments, **keywords)
        return replacement(function, signature.bind(*arguments, **keywords).arguments, options)

    return intercept


def _explaining(get_tensor: Callable[..., Any]) -> Callable[..., Any]:
    """Some programs read a tensor between two nodes, as for an embedding. The host would blame `allocate_tensors`."""

    @functools.wraps(get_tensor)
    def explain(interpreter: Any, tensor_index: int, *rest: Any, **keywords: Any) -> Any:
        try:
            return get_tensor(interpreter, tensor_index, *rest, **keywords)
        except ValueError as error:
            nodes = interpreter._get_ops_details() if settings.current() and "is null" in str(error) else []
            readers = [node["op_name"] for node in nodes if tensor_index in node["inputs"]]
            if not readers or "DELEGATE" in readers:
                raise
            cure = f"leave the op that reads it to TFLite, with --exclude-op {readers[0]} or the option exclude_ops"
            raise ValueError(f"{error}, or if multidelegate has fused tensor {tensor_index} away, {cure}") from None

    return explain


def _open_interpreter(initialize: Callable[..., None], arguments: dict[str, Any], options: dict[str, Any]) -> None:
    from ..tflite import Delegate

    if arguments.get("experimental_preserve_all_tensors"):
        initialize(**arguments)
        ledger.note_left(_name(arguments), "the program preserves all its tensors, which fused kernels would not write")
        return
    ours = Delegate(**options)
    initialize(**arguments | {"experimental_delegates": [*(arguments.get("experimental_delegates") or ()), ours]})
    _note(_name(arguments), ours)


def _open_compiled(create: Callable[..., Any], arguments: dict[str, Any], options: dict[str, Any]) -> Any:
    from ..tflite import Delegate, accelerator
    from ..tflite.plugin import Loan

    if Loan.pending():  # by delegate.compiled_model
        ledger.note_left(_name(arguments), "the program gives it a delegate of its own")
        return create(**arguments)
    hardware = getattr(arguments.get("options"), "hardware_accelerators", arguments.get("hardware_accel"))
    if (hardware or _CPU) != _CPU:
        ledger.note_left(_name(arguments), "the program asks for LiteRT's GPU or NPU, whose place we would take")
        return create(**arguments)
    try:
        environment = accelerator.environment_with_library()
    except DelegateError as obstacle:
        ledger.note_left(_name(arguments), str(obstacle))
        return create(**arguments)
    ours = Delegate(**options)
    model = accelerator.create_with(ours, lambda: create(**arguments | {"environment": environment}))
    _note(_name(arguments), ours)
    return model


def _note(model: str, ours: Delegate) -> None:
    report = ours.report()
    ledger.note_taken(model, Counter(node.backend for node in report if node.backend), len(report))


def _name(arguments: Mapping[str, Any]) -> str:
    if path := arguments.get("model_path"):
        return os.path.basename(os.fsdecode(path))
    return f"a model of {len(arguments.get('model_content') or arguments['model_data']):,} bytes"
