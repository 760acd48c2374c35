"""Calls `close` on workloads and backends: once, in the process that made them, and with the backends last."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterable

from ..backend import Backend, Workload
from ..backend.contract import needs_closing
from ..errors import BackendWarning
from ..exits import finalize


class OpenBackends(list[Backend]):
    """A list of backends, which are closed when the list is garbage collected."""

    def __init__(self, backends: Iterable[Backend]) -> None:
        super().__init__(backends)
        closing_with(self, self)


def closing_with(owner: object, resources: Iterable[Backend | Workload], needed: object = None) -> Callable[[], object]:
    """Close the resources when `owner` is collected, at exit, or when the returned function is called.

    `needed` is kept alive until then.
    """
    resources = list(resources)
    if not any(map(needs_closing, resources)):
        return lambda: None  # register nothing, since even an idle finaliser could swallow a Ctrl-C
    return finalize(owner, functools.partial(_close, resources, os.getpid(), needed))


def close_each(resources: Iterable[Backend | Workload]) -> None:
    """Close each resource. A failure only warns, so that the others are still closed."""
    for each in resources:
        try:
            each.close()
        except Exception as error:
            warnings.warn(f"{type(each).__name__} failed to close: {error!r}", BackendWarning, stacklevel=2)


def _close(resources: list[Backend | Workload], process: int, _needed: object) -> None:
    if os.getpid() == process:  # a forked child must not free its parent's device memory
        close_each(reversed(resources))
