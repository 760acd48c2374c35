"""What the options for logging, profiling and debugging print. It all goes to standard error."""

from __future__ import annotations

import json
import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..backend import Options, Timing
from ..exits import finalize
from ..text import printable

if TYPE_CHECKING:
    from ..graph import Array

log = logging.getLogger("delegate")
_LEVELS = {"trace": "DEBUG", "debug": "DEBUG", "info": "INFO", "warning": "WARNING", "error": "ERROR", "fatal": "FATAL"}


def start_logging(options: Options) -> None:
    """Set the log level. If the program has set up no logging of its own, records go to standard error."""
    if options.logging_severity:
        log.setLevel(_LEVELS[options.logging_severity])
        if not log.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("multidelegate %(levelname)s: %(message)s"))
            log.addHandler(handler)


class StepKey(NamedTuple):
    """Identifies a step. `partition`, the name of its first node, and `position` tell similar steps apart."""

    backend: str
    partition: str
    position: int
    label: str
    nodes: tuple[str, ...]
    macs: int
    transfer: bool


class Profile:
    """The total time and the number of calls of each step, in the order in which the steps first ran."""

    def __init__(self) -> None:
        self.seconds: dict[StepKey, float] = {}
        self.calls: Counter[StepKey] = Counter()
        self._lock = threading.Lock()

    @classmethod
    def if_enabled(cls, options: Options, owner: object) -> Profile | None:
        """A profile that is printed when `owner` is collected, or None unless the options ask for one."""
        if not (options.enable_internal_profiling or options.gpu_enable_profiling):
            return None
        profile = cls()
        finalize(owner, profile.print)
        return profile

    def add(self, backend: str, partition: str, timings: Iterable[Timing]) -> None:
        """Add the timings of one run of a partition."""
        with self._lock:
            for position, timing in enumerate(timings):
                key = StepKey(backend, partition, position, timing.label, timing.nodes, timing.macs, timing.transfer)
                self.seconds[key] = self.seconds.get(key, 0.0) + timing.seconds
                self.calls[key] += 1

    def print(self) -> None:
        """Print each step's calls and mean time."""
        print(f"multidelegate profile\n{'calls':>8} {'mean µs':>12}  step", file=sys.stderr)
        for key, seconds in self.seconds.items():
            step = printable(f"{key.backend} {key.label} {', '.join(key.nodes)}")
            print(f"{self.calls[key]:8} {seconds / self.calls[key] * 1e6:12.1f}  {step}", file=sys.stderr)


def print_tensor(backend: str, name: str, array: Array) -> None:
    """Print a tensor as one line of JSON, for `debug-data`."""
    values = array if array.dtype.kind in "biu" else np.real(array).astype(np.float64)
    low, high = (values.min().item(), values.max().item()) if values.size else (None, None)
    record = {"name": name, "backend": backend, "dtype": array.dtype.name, "shape": array.shape}
    print(json.dumps({**record, "min": low, "max": high, "data": values.tolist()}), file=sys.stderr)
