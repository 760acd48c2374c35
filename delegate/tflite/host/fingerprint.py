"""The hashes of a subgraph, for the keys of the cache. `native/fingerprint.c` computes them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p, string_at
from dataclasses import dataclass, field

import numpy as np

from ... import native
from ...errors import InputError
from . import abi
from .context import ABSENT, HostSubgraph
from .model_file import ModelFile
from .option_layouts import EXTENT_TABLE

_HASHED_BYTES = np.dtype([("start", "u8"), ("size", "u8"), ("seed", "u8"), ("hash", "u8"), ("tensor", "i8")])


@dataclass(frozen=True)
class Fingerprint:
    computation: int
    """Of the nodes, the types and the constants, here and in the subgraphs that it calls. With the inputs' shapes,
    it decides what compiled code computes."""
    details: int
    """Of the names and the declared shapes, on which verdicts and messages depend too."""
    outputs: tuple[int, ...]
    """The subgraph's outputs, which are found on the way."""
    model: ModelFile = field(compare=False)
    """It is sought only if a node calls a subgraph, is a custom op or may have a `quant_spec`."""
    is_found_by_name: bool
    """Whether an inner tensor's name led to the model. Only then are the callees of loops and branches hashed, and a
    `quant_spec` that the host may not show."""
    hashed: bytes = field(compare=False)
    """Where the bytes of the model's file lie that went into the hashes."""

    @contextlib.contextmanager
    def unchanged(self, tensors: Collection[int] | None = None) -> Iterator[None]:
        """Raises unless the block reads the bytes that were hashed. It may say which of the tensors it reads.

        The host maps the model's file, so what we read changes if someone writes into that file.
        """
        rows = np.frombuffer(self.hashed, _HASHED_BYTES)
        if tensors is not None:
            wanted = {ABSENT, *tensors}
            rows = rows[np.array([index in wanted for index in rows["tensor"].tolist()], bool)]

        def check() -> None:
            if not _are_unchanged(rows.ctypes.data, len(rows)):
                raise InputError("the model was overwritten after the interpreter had opened it; open it again")

        check()
        try:
            yield
        finally:
            check()


class Description(Structure):
    """`description` of `native/fingerprint.h`."""

    _fields_ = (
        ("computation", c_uint64),
        ("details", c_uint64),
        ("outputs", c_void_p),
        ("model", ModelFile),
        ("is_found_by_name", c_bool),
        ("hashed", c_void_p),
        ("hashed_count", c_size_t),
    )

    def fingerprint(self) -> Fingerprint:
        model, outputs = ModelFile.from_buffer_copy(self.model), abi.read_ints(self.outputs)
        hashed = string_at(self.hashed or 0, self.hashed_count * _HASHED_BYTES.itemsize)
        return Fingerprint(self.computation, self.details, outputs, model, self.is_found_by_name, hashed)


_describe = native.declare("describe", c_bool, c_void_p, c_int, c_char_p, c_size_t, POINTER(Description))
_free_description = native.declare("free_description", None, POINTER(Description))
_are_unchanged = native.declare("are_unchanged", c_bool, c_void_p, c_size_t)


def fingerprint_of(subgraph: HostSubgraph) -> Fingerprint | None:
    """To be called while the subgraph is offered. None if a node overwrites a tensor, so that it is no graph."""
    description = Description()
    try:
        is_described = _describe(subgraph.address, subgraph.number, EXTENT_TABLE, len(EXTENT_TABLE), description)
        return description.fingerprint() if is_described else None
    finally:
        _free_description(description)
