"""All that we use of the private members of LiteRT's Python classes, which tflite-runtime and TensorFlow share."""

from __future__ import annotations

from typing import Any

from ...versions import missing_interface


def native_object(interpreter: Any) -> Any:
    """The extension's object, to which an `Interpreter` passes its calls."""
    return _member(interpreter, "_interpreter")


def replace_native_object(interpreter: Any, replacement: object) -> None:
    interpreter._interpreter = replacement


def op_registerers(interpreter: Any) -> object:
    """What an `InterpreterWithCustomOps` sets before it calls its base's `__init__`."""
    return getattr(interpreter, "_custom_op_registerers", [])


def set_op_registerers(interpreter: Any, registerers: object) -> None:
    interpreter._custom_op_registerers = registerers


def op_names(interpreter: Any) -> list[str]:
    """Of the first subgraph's nodes. Each partition that a delegate took adds one named DELEGATE."""
    return [details["op_name"] for details in _member(interpreter, "_get_ops_details")()]


def tensor_details(interpreter: Any, index: int, subgraph: int) -> dict[str, Any]:
    """The public method gives them only for all tensors at once."""
    return dict(_member(interpreter, "_get_tensor_details")(index, subgraph))


def _member(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        kind = type(owner).__mro__[-2]  # the host's class, even where a program has derived its own
        raise missing_interface(kind.__module__.partition(".")[0], f"{kind.__name__}.{name}") from None
