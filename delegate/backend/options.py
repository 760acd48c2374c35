"""The options of a delegate or a network."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from ..errors import OptionError
from ..text import nearest
from . import registry

# Arm NN options that are accepted with a warning, and have no effect.
IGNORED_OPTIONS = (
    "allow_expanded_dims",
    "counter_capture_period",
    "dynamic_backends_path",
    "enable_external_profiling",
    "file_only_external_profiling",
    "gpu_kernel_profiling_enabled",
    "gpu_mlgo_tuning_file",
    "incoming_capture_file",
    "infer_output_shape",
    "internal_profiling_detail",
    "memory_import",
    "outgoing_capture_file",
    "profiling_file_format",
    "reduce_fp32_to_bf16",
    "timeline_profiling",
)
OptionsT = TypeVar("OptionsT", bound="Options")
_SEVERITIES = ("trace", "debug", "info", "warning", "error", "fatal")


def _flag(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "1", "false", "0"):
        raise ValueError("true or false")
    return text in ("true", "1")


def _count(value: object) -> int:
    if not str(value).strip().isdecimal():
        raise ValueError("a whole number, 0 or more")
    return int(str(value))


def _names(value: object) -> tuple[str, ...]:
    parts = value.split(",") if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise ValueError("a list of names")
    return tuple(part.strip() for part in parts if part.strip())


def _level(value: object) -> int:
    if str(value).strip() not in ("0", "1", "2", "3"):
        raise ValueError("0, 1, 2 or 3")
    return int(str(value))


def _path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    return os.fsdecode(value)


def _nodes(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple | range) else str(value).split(",")
    return _names([str(part) for part in parts])


def _severity(value: object) -> str:
    text = str(value).strip().lower()
    if text and text not in _SEVERITIES:
        raise ValueError(f"one of {', '.join(_SEVERITIES)}")
    return text


def _number(kind: Callable[[str], object], expected: str) -> Callable[[object], object]:
    def parse(value: object) -> object:
        try:
            return kind(str(value))
        except ValueError:
            raise ValueError(expected) from None

    return parse


def _mapping(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise ValueError("a dict")
    return dict(value)


# A backend's own option is parsed according to the type of its default.
_PARSERS: dict[type, Callable[[Any], object]] = {
    bool: _flag,
    int: _number(int, "a whole number"),
    float: _number(float, "a number"),
    tuple: _names,
}


def _option(default: object, parse: Callable[[Any], object]) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Options:
    """The options of a delegate or a network. Each value may also be a string, as `load_delegate` passes it.

    A backend declares options of its own in a subclass, each with a default: a bool, an int, a float, a str or a
    tuple of names.
    """

    backends: tuple[str, ...] = _option((), _names)
    """The names of the backends to use, most preferred first."""

    number_of_threads: int = _option(0, _count)
    """0 stands for the interpreter's `num_threads`, and for 1 where there is no interpreter."""

    enable_fast_math: bool = _option(False, _flag)
    """Let backends trade exactness for speed."""

    disable_tflite_runtime_fallback: bool = _option(False, _flag)
    """Fail if any node would be left to TFLite's own kernels."""

    gpu_device: str = _option("", str)
    """The OpenCL device: a part of its name, or `platform:device`. The default comes from PYOPENCL_CTX."""

    reduce_fp32_to_fp16: bool = _option(False, _flag)
    """Let backends store float32 weights and activations as float16, and compute in it where that is faster."""

    gpu_tuning_level: int = _option(0, _level)
    """How hard to search for the fastest tiles while loading: 0 (not at all), 1 (rapid), 2 or 3 (exhaustive)."""

    gpu_tuning_file: str = _option("", _path)
    """Where the results of tuning are kept; by default, in the cache."""

    gpu_enable_profiling: bool = _option(False, _flag)
    """Like `enable_internal_profiling`, but OpenCL times the commands of every run."""

    exclude_ops: tuple[str, ...] = _option((), _names)
    """Op types to keep off every backend, as "SOFTMAX", or off one, as "GpuAcc:SOFTMAX"."""

    exclude_nodes: tuple[str, ...] = _option((), _nodes)
    """Nodes to keep off backends: a name, a number, a range such as "3-7", or "1/3" for node 3 of subgraph 1."""

    logging_severity: str = _option("", _severity)
    """The level of the logger "delegate"."""

    serialize_to_dot: str = _option("", _path)
    """Write a Graphviz drawing of which backend runs each node to this file."""

    debug_data: bool = _option(False, _flag)
    """Print each node's results in each run."""

    enable_internal_profiling: bool = _option(False, _flag)
    """Time each step of each run, and print the totals when the delegate or the network is destroyed."""

    cached_network_filepath: str = _option("", _path)
    """Load compiled code from this file."""

    save_cached_network: bool = _option(False, _flag)
    """Write the file `cached_network_filepath` instead of reading it."""

    backend_options: Mapping[str, object] = field(default_factory=dict, hash=False, metadata={"parse": _mapping})
    """The values of backend-specific options, by name."""

    cpu_target: str = _option("", str)
    """The CPU for which CpuAcc compiles a cached network, such as "neon-dot"; by default, this one."""

    asymmetric_activations: bool = _option(True, _flag)
    """Have dynamic-range matrix products, LSTMs and SVDFs quantise each row with a zero point, as XNNPACK does.
    False gives the reference's arithmetic, also in the attention before such products."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            try:
                parse = option.metadata.get("parse") or _PARSERS.get(type(option.default), str)
                object.__setattr__(self, option.name, parse(value))
            except ValueError as expected:
                raise OptionError(f"{option.name.replace('_', '-')} takes {expected}, not {value!r}") from None
        if self.save_cached_network and not self.cached_network_filepath:
            raise OptionError("save-cached-network needs cached-network-filepath")
        if self.cpu_target and not self.save_cached_network:
            raise OptionError(
                "cpu-target needs save-cached-network; to run on less of this CPU, set DELEGATE_CPU_TARGET"
            )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Options:
        """Build options from a dict whose keys have hyphens or underscores. An unknown key raises OptionError."""
        common = [option.name for option in fields(cls)]
        names = {key: key.replace("-", "_") for key in values}
        options = cls(**{name: values[key] for key, name in names.items() if name in common})
        own = {name: values[key] for key, name in names.items() if name not in (*common, *IGNORED_OPTIONS)}
        known = [*common, *(_declared(own, options.backends) if own else ())]
        for key, name in names.items():
            if name not in (*known, *IGNORED_OPTIONS):
                meant = nearest(name, (*known, *IGNORED_OPTIONS))
                spelt = meant if "_" in key else meant.replace("_", "-")
                raise OptionError(f"unknown option {key!r}; did you mean {spelt!r}?")
        if ignored := [key for key, name in names.items() if name in IGNORED_OPTIONS]:
            warnings.warn(f"these Arm NN options have no effect here: {', '.join(ignored)}", stacklevel=3)
        return replace(options, backend_options={**options.backend_options, **own}) if own else options

    def as_type(self, kind: type[OptionsT]) -> OptionsT:
        """Convert to a backend's `options_type`, filling its extra fields from `backend_options`."""
        if type(self) is kind and not self.backend_options:
            return self
        values = {**vars(self), **self.backend_options}
        return kind(**{option.name: values[option.name] for option in fields(kind) if option.name in values})


def _declared(wanted: Collection[str], backends: Sequence[str]) -> set[str]:
    """The option names that backends declare. Stops importing backends once all the `wanted` names are found."""
    declared: set[str] = set()
    for backend in registry.classes(backends):
        if isinstance(kind := getattr(backend, "options_type", None), type) and issubclass(kind, Options):
            declared.update(option.name for option in fields(kind))
        if declared.issuperset(wanted):
            break
    return declared
