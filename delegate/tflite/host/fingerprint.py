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
    """The hashes that identify a subgraph, and what was found while computing them."""

    computation: int
    """The hash of the nodes, types and constants, including those of called subgraphs. Together with the input shapes,
    it determines what the compiled code computes.
    """
    details: int
    """The hash of the names and declared shapes, which affect verdicts and messages too."""
    outputs: tuple[int, ...]
    """The indices of the subgraph's outputs."""
    model: ModelFile = field(compare=False)
    """The model's flatbuffer. It is looked for only if a node calls a subgraph, is a custom op or may have a
    `quant_spec`.
    """
    is_found_by_name: bool
    """Whether the flatbuffer was located through an inner tensor's name. Only then does the hash cover the subgraphs of
    loops and branches, and a `quant_spec` that TFLite may not expose.
    """
    hashed: bytes = field(compare=False)
    """The byte ranges of the model file that were hashed, as `_HASHED_BYTES` records."""

    @contextlib.contextmanager
    def unchanged(self, tensors: Collection[int] | None = None) -> Iterator[None]:
        """Raise if the hashed bytes have changed before or after the block. `tensors` limits which are checked.

        TFLite maps the model file into memory, so what we read changes if someone overwrites that file.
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
    """Mirrors the struct `description` in `native/fingerprint.h`."""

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
        """Copy the contents into a `Fingerprint`, which stays valid after this struct is freed."""
        model, outputs = ModelFile.from_buffer_copy(self.model), abi.read_ints(self.outputs)
        hashed = string_at(self.hashed or 0, self.hashed_count * _HASHED_BYTES.itemsize)
        return Fingerprint(self.computation, self.details, outputs, model, self.is_found_by_name, hashed)


_describe = native.declare("describe", c_bool, c_void_p, c_int, c_char_p, c_size_t, POINTER(Description))
_free_description = native.declare("free_description", None, POINTER(Description))
_are_unchanged = native.declare("are_unchanged", c_bool, c_void_p, c_size_t)


def fingerprint_of(subgraph: HostSubgraph) -> Fingerprint | None:
    """Hash a subgraph while TFLite offers it. None if a node overwrites a tensor, which a graph cannot express."""
    description = Description()
    try:
        is_described = _describe(subgraph.address, subgraph.number, EXTENT_TABLE, len(EXTENT_TABLE), description)
        return description.fingerprint() if is_described else None
    finally:
        _free_description(description)
