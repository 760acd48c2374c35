"""Takes the model out of a .litertlm bundle, which is how LiteRT-LM ships a language model with its tokenizer.

A bundle starts with a preamble. Then comes its header, a flatbuffer that lists the sections, and then the sections.
"""

from __future__ import annotations

import os
import struct
from typing import BinaryIO, NamedTuple

from ...errors import InputError
from .flatbuffer import Table

_MAGIC, _MAJOR_VERSION = b"LITERTLM", 1
_PREAMBLE = struct.Struct("<8sI12xQ")  # the magic, the major version, and where the header ends
_TFLITE_MODEL, _TFLITE_WEIGHTS = 3, 7  # kinds of section
_MAIN_ROLE = "prefill_decode"

# The numbers of fields in the header's tables.
_HEADER_SECTIONS = 1
_SECTIONS_LIST = 0
_SECTION_PAIRS, _SECTION_BEGIN, _SECTION_END, _SECTION_KIND = 0, 1, 2, 3
_PAIR_KEY, _PAIR_VALUE = 0, 2
_VALUE_TEXT = 0


class _Section(NamedTuple):
    kind: int
    role: str
    """What a model is for, such as "embedder". Older bundles do not say."""
    begin: int
    end: int


def is_bundle(path: str | os.PathLike[str]) -> bool:
    """Whether the file is a bundle, judging by its name or its first bytes. A pipe is not read."""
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
        sections = [_section(table) for table in _required(Table(header), _HEADER_SECTIONS).tables(_SECTIONS_LIST)]
        if not all(header_end <= section.begin <= section.end for section in sections):
            raise ValueError("a section is out of place")
    except ValueError:
        raise InputError("the bundle's header is damaged") from None
    _require_bytes(max((section.end for section in sections), default=0), size)
    return sections


def _require_bytes(needed: int, size: int) -> None:
    if size < needed:
        raise InputError(f"the bundle is cut short: it has {size:,} bytes, and needs at least {needed:,}")


def _section(table: Table) -> _Section:
    pairs = (pair for pair in table.tables(_SECTION_PAIRS) if pair.text(_PAIR_KEY) == "model_type")
    role = next((_required(pair, _PAIR_VALUE).text(_VALUE_TEXT) for pair in pairs), "")
    begin, end = table.integer(_SECTION_BEGIN, "Q"), table.integer(_SECTION_END, "Q")
    return _Section(table.integer(_SECTION_KIND), role.lower().removeprefix("tf_lite_"), begin, end)


def _required(parent: Table, field: int) -> Table:
    if not (table := parent.table(field)):
        raise ValueError("a field is missing")
    return table
