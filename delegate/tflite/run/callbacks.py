"""What every object needs that the C library calls. See `native/python.h`."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ...errors import describe_error
from ...runtime.diagnostics import log

_MESSAGE_BYTES = 790  # C would cut a longer message, even within a character, and the host then cannot decode it


def explain(error: BaseException) -> str:
    """The message for the host. A request to stop, such as Ctrl-C, also reaches the host's caller as it is."""
    if not isinstance(error, Exception):
        _raise_in(sys._getframe(1), error)
    log.debug("a callback failed", exc_info=error)
    return describe_error(error).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")


class CalledFromC:
    _explain = staticmethod(explain)


def _raise_in(frame: FrameType, error: BaseException) -> None:
    """Raise `error` in a frame that has called the host, as soon as the host returns.

    The host makes a RuntimeError of any failure, and has no way to pass on another exception. But what a trace
    function raises takes the place of the exception in flight, and ends the tracing; that is how pdb quits.
    """

    def trace(*_event: object) -> Any:
        raise error

    frame.f_trace, frame.f_trace_lines = trace, True
    sys.settrace(lambda *_event: None)
