"""The options of a delegate or a network."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..errors import OptionError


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


def _option(default: object, parse: Callable[[Any], object]) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Options:
    """Each value may also be given as a string, the way `load_delegate` passes it."""

    backends: tuple[str, ...] = _option((), _names)
    """The order of preference."""

    number_of_threads: int = _option(0, _count)
    """0 stands for the interpreter's `num_threads`, and for 1 where there is no interpreter."""

    enable_fast_math: bool = _option(False, _flag)
    """Let backends trade exactness for speed."""

    disable_tflite_runtime_fallback: bool = _option(False, _flag)
    """Fail if a node would stay with the interpreter."""

    gpu_device: str = _option("", str)
    """The OpenCL device: a part of its name, or `platform:device` as in PYOPENCL_CTX, which is the default."""

    reduce_fp32_to_fp16: bool = _option(False, _flag)
    """Let backends store float32 weights and activations as float16. Sums are still taken in float32."""

    gpu_tuning_level: int = _option(0, _level)
    """How hard to search for the fastest tiles while loading: 0 (not at all), 1 (rapid), 2 or 3 (exhaustive)."""

    gpu_tuning_file: str = _option("", _path)
    """Where the results of tuning are kept; by default, in the cache."""

    gpu_enable_profiling: bool = _option(False, _flag)
    """Have OpenCL time the commands of every run, and not only those of a profile."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            try:
                object.__setattr__(self, option.name, option.metadata["parse"](value))
            except ValueError as expected:
                raise OptionError(f"{option.name.replace('_', '-')} takes {expected}, not {value!r}") from None

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Options:
        """Keys may be spelt with hyphens or with underscores."""
        known = [option.name for option in fields(cls)]
        for key in values:
            if key.replace("-", "_") not in known:
                nearest = difflib.get_close_matches(key.replace("-", "_"), known, 1, 0)[0]
                spelt = nearest if "_" in key else nearest.replace("_", "-")
                raise OptionError(f"unknown option {key!r}; did you mean {spelt!r}?")
        return cls(**{key.replace("-", "_"): value for key, value in values.items()})
