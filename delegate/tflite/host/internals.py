"""Every use of a private member of LiteRT's Python classes. tflite-runtime and TensorFlow have the same members."""

from __future__ import annotations

from typing import Any

from ...versions import missing_interface


def native_object(interpreter: Any) -> Any:
    """The C++ wrapper object to which an `Interpreter` forwards its calls."""
    return _member(interpreter, "_interpreter")


def replace_native_object(interpreter: Any, replacement: object) -> None:
    """Make the interpreter forward its calls to `replacement`."""
    interpreter._interpreter = replacement


def op_registerers(interpreter: Any) -> object:
    """The custom op registerers, which `InterpreterWithCustomOps` sets before it calls its base's `__init__`."""
    return getattr(interpreter, "_custom_op_registerers", [])


def set_op_registerers(interpreter: Any, registerers: object) -> None:
    """Set the custom op registerers that `Interpreter.__init__` will use."""
    interpreter._custom_op_registerers = registerers


def op_names(interpreter: Any) -> list[str]:
    """The op names of the first subgraph's nodes. Each delegated partition adds one named DELEGATE."""
    return [details["op_name"] for details in _member(interpreter, "_get_ops_details")()]


def tensor_details(interpreter: Any, index: int, subgraph: int) -> dict[str, Any]:
    """The details of one tensor. The public method only returns those of all tensors at once."""
    return dict(_member(interpreter, "_get_tensor_details")(index, subgraph))


def _member(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        kind = type(owner).__mro__[-2]  # LiteRT's class, even if the program has subclassed it
        raise missing_interface(kind.__module__.partition(".")[0], f"{kind.__name__}.{name}") from None
