"""Adds to an error the place in the model where it arose."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..errors import DelegateError, GraphError


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Prefix errors with `place`, and turn those that an invalid model causes into GraphError."""
    try:
        yield
    except DelegateError as error:
        raise type(error)(f"{place}: {error}") from None
    except (ValueError, IndexError, ArithmeticError) as error:  # invalid lengths and values that ONNX's checker misses
        raise GraphError(f"{place}: it is not valid ({error})") from error
