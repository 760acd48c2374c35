"""Says in an error where in the model it arose."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..errors import DelegateError, GraphError


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except DelegateError as error:
        raise type(error)(f"{place}: {error}") from None
    except (ValueError, IndexError, ArithmeticError) as error:  # lengths and values that the checker cannot see
        raise GraphError(f"{place}: it is not valid ({error})") from error
