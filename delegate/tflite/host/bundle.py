"""Takes the model out of a .litertlm bundle, which is how LiteRT-LM ships a language model with its tokenizer.

A bundle starts with a preamble. Then comes its header, a flatbuffer that lists the sections, and then the sections.
"""

from __future__ import annotations

import os
import struct
from typing import BinaryIO, NamedTuple

from flatbuffers import number_types
from flatbuffers.table import Table

from ...errors import InputError

_MAGIC, _MAJOR_VERSION = b"LITERTLM", 1
_PREAMBLE = struct.Struct("<8sI12xQ")  # the magic, the major version, and where the header ends
_TFLITE_MODEL, _TFLITE_WEIGHTS = 3, 7  # kinds of section
_MAIN_ROLE = "prefill_decode"

# Where the vtable of each table of the header has its fields.
_HEADER_SECTIONS = 6
_SECTIONS_LIST = 4
_SECTION_PAIRS, _SECTION_BEGIN, _SECTION_END, _SECTION_KIND = 4, 6, 8, 10
_PAIR_KEY, _PAIR_VALUE = 4, 8
_VALUE_TEXT = 4


class _Section(NamedTuple):
    kind: int
    role: str
    """What a model is for, such as "embedder". Older bundles do not say."""
    begin: int
    end: int


def is_bundle(path: str | os.PathLike[str]) -> bool:
    """By its name or by its first bytes. Those of a pipe are left unread."""
    if os.fspath(path).lower().endswith(".litertlm"):
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def main_model(path: str | os.PathLike[str]) -> bytes:
    """The model that prefills and decodes, or else the first. No other section is read."""
    with open(path, "rb") as file:
        try:
            section = _main_section(_sections(file))
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None
        file.seek(section.begin)
        return file.read(section.end - section.begin)


def _main_section(sections: list[_Section]) -> _Section:
    models = [section for section in sections if section.kind == _TFLITE_MODEL]
    if not models:
        raise InputError("the bundle has no TFLite model")
    main = next((model for model in models if model.role == _MAIN_ROLE), models[0])
    if any(section.kind == _TFLITE_WEIGHTS and section.role == main.role for section in sections):
        raise InputError("the bundle keeps the weights apart from the model; export it with the weights inside")
    return main


def _sections(file: BinaryIO) -> list[_Section]:
    size, preamble = os.fstat(file.fileno()).st_size, file.read(_PREAMBLE.size)
    if not preamble.startswith(_MAGIC):
        raise InputError("it is not a .litertlm bundle")
    _require_bytes(_PREAMBLE.size, size)
    _, version, header_end = _PREAMBLE.unpack(preamble)
    if version != _MAJOR_VERSION:
        raise InputError(f"the bundle has version {version} of the format, and only {_MAJOR_VERSION} can be read")
    _require_bytes(header_end, size)
    header = file.read(max(header_end - _PREAMBLE.size, 0))
    try:
        root = Table(header, struct.unpack_from("<I", header)[0])
        sections = [_section(table) for table in _tables(_table(root, _HEADER_SECTIONS), _SECTIONS_LIST)]
        if not all(header_end <= section.begin <= section.end for section in sections):
            raise ValueError("a section is out of place")
    except (struct.error, TypeError, ValueError):  # flatbuffers raises TypeError for a negative offset
        raise InputError("the bundle's header is damaged") from None
    _require_bytes(max((section.end for section in sections), default=0), size)
    return sections


def _require_bytes(needed: int, size: int) -> None:
    if size < needed:
        raise InputError(f"the bundle is cut short: it has {size:,} bytes, and needs at least {needed:,}")


def _section(table: Table) -> _Section:
    pairs = (pair for pair in _tables(table, _SECTION_PAIRS) if _text(pair, _PAIR_KEY) == "model_type")
    role = next((_text(_table(pair, _PAIR_VALUE), _VALUE_TEXT) for pair in pairs), "")
    return _Section(
        table.GetSlot(_SECTION_KIND, 0, number_types.Uint8Flags),
        role.lower().removeprefix("tf_lite_"),
        table.GetSlot(_SECTION_BEGIN, 0, number_types.Uint64Flags),
        table.GetSlot(_SECTION_END, 0, number_types.Uint64Flags),
    )


def _table(parent: Table, field: int) -> Table:
    return Table(parent.Bytes, parent.Indirect(_position(parent, field)))


def _text(parent: Table, field: int) -> str:
    return str(parent.String(_position(parent, field)), "utf-8")


def _position(parent: Table, field: int) -> int:
    if not parent.Offset(field):
        raise ValueError("a field is missing")
    return int(parent.Pos + parent.Offset(field))


def _tables(parent: Table, field: int) -> list[Table]:
    if not (offset := parent.Offset(field)):
        return []
    first = parent.Vector(offset)
    return [Table(parent.Bytes, parent.Indirect(first + 4 * index)) for index in range(parent.VectorLen(offset))]
