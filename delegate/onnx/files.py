"""The bytes of a model. They are read once, so that what is compiled later is what was hashed."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from ..errors import InputError


class Span(NamedTuple):
    """Where a tensor's external data lies. A length of -1 reaches to the end of the file."""

    location: str
    offset: int
    length: int


class Files:
    """A model's serialised bytes, and its external data."""

    def __init__(self, origin: str, folder: str | None, content: bytes) -> None:
        """`origin` is for messages. External data is looked for in `folder`."""
        self.origin, self.folder, self.content = origin, folder, content
        self.external: list[tuple[Span, bytes]] = []

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Files:
        """Read the model file at `path`."""
        origin = os.fspath(path)
        try:
            with open(origin, "rb") as file:
                return cls(origin, os.path.dirname(os.path.abspath(origin)), file.read())
        except (OSError, ValueError) as error:
            raise InputError(f"{origin}: {getattr(error, 'strerror', None) or error}") from None

    def external_hash(self) -> str:
        """A hash of the external data that has been read."""
        return xxhash.xxh3_128_hexdigest(b"".join(xxhash.xxh3_128_digest(data) for _, data in self.external))

    def read_external(self, spans: Iterable[Span], expected_hash: str) -> bool:
        """Read the external data at the spans that an earlier process cached, and return whether it is unchanged."""
        try:
            for span in spans if self.folder is not None else ():
                with open(os.path.join(self.folder or "", span.location), "rb") as file:
                    file.seek(span.offset)
                    self.external.append((span, file.read(span.length)))
        except OSError:  # parsing the model will report it
            self.external.clear()
        if self.external_hash() == expected_hash:
            return True
        self.external.clear()
        return False
