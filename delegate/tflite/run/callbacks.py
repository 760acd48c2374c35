"""Error handling for the objects that the C library calls. See `native/python.h`."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ...errors import describe_error
from ...runtime.diagnostics import log

_MESSAGE_BYTES = 790  # C would truncate a longer message, possibly inside a character, which breaks decoding


def explain(error: BaseException) -> str:
    """The error message for TFLite. An exception such as KeyboardInterrupt is also re-raised in TFLite's caller."""
    if not isinstance(error, Exception):
        _raise_in(sys._getframe(1), error)
    log.debug("a callback failed", exc_info=error)
    return describe_error(error).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")


class CalledFromC:
    """The base of objects that the C library calls. It calls `_explain` to turn an exception into a message."""

    _explain = staticmethod(explain)


def _raise_in(frame: FrameType, error: BaseException) -> None:
    """Raise `error` in a frame that has called TFLite, as soon as TFLite returns.

    TFLite turns every failure into a RuntimeError, and cannot pass on another exception. But an exception from a trace
    function replaces the one in flight, and ends the tracing. That is also how pdb quits.
    """

    def trace(*_event: object) -> Any:
        raise error

    frame.f_trace, frame.f_trace_lines = trace, True
    sys.settrace(lambda *_event: None)
