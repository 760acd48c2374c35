"""Reads the metadata with which a .tflite file describes its inputs and outputs.

It is a second flatbuffer within the model, in the TFLite Support Library's schema. The files that it names are in a zip
archive at the end of the model.
"""

from __future__ import annotations

import io
import struct
import warnings
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any

from ...text import one_line
from ...tflite.host.flatbuffer import Table

# Field numbers. A union takes two fields: which member it holds, and then that member.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_NAME, _CONTENT, _PROCESS_UNITS, _STATISTICS, _FILES = 0, 3, 4, 5, 6
_FILE_TYPE = 2
# The values of enumerations.
_IMAGE, _BOUNDING_BOX, _AUDIO = 2, 3, 4
_NORMALIZATION = 1
_LABEL_FILES = (2, 3)  # labels for the positions along an axis, and for a tensor's values


@dataclass(frozen=True)
class Metadata:
    """The metadata of one tensor. Fields that the model does not give are empty."""

    name: str = ""
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    sample_rate: int = 0
    image_range: tuple[float, float] | None = None
    """The values of black and of white."""
    box_order: tuple[int, ...] = ()
    """The positions within a box of its left, top, right and bottom; or of its x, y, width and height."""
    box_type: int = 0
    """1 for edges, 2 for a corner and a size, 3 for a centre and a size."""
    labels: tuple[str, bytes] | None = field(default=None, repr=False)
    """The name and the content of a file."""


def read_metadata(path: str, model: Any, content: bytes, subgraph: int) -> tuple[list[Metadata], list[Metadata]]:
    """The metadata of the inputs and of the outputs, in the subgraph's order. `model` is `content`'s root table."""
    entries = (model.Metadata(index) for index in range(model.MetadataLength()))
    entry = next((each for each in entries if each.Name() == b"TFLITE_METADATA"), None)
    if entry is None:
        return [], []
    try:
        buffer = model.Buffers(entry.Buffer())
        start, size = buffer.Offset(), buffer.Size()  # a large model keeps its buffers after the flatbuffer
        stored = content[start : start + size] if size else bytes(buffer.DataAsNumpy())
        subgraphs = Table(stored).tables(_SUBGRAPHS)
        if subgraph >= len(subgraphs):
            return [], []
        inputs, outputs = (
            [_described(x, content) for x in subgraphs[subgraph].tables(side)] for side in (_INPUTS, _OUTPUTS)
        )
        return inputs, outputs
    except (struct.error, LookupError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        warnings.warn(f"{path}: its metadata is damaged, and is ignored ({one_line(error)})", stacklevel=2)
        return [], []


def _described(tensor: Table, model: bytes) -> Metadata:
    facts: dict[str, Any] = {"name": tensor.text(_NAME)}
    for unit in tensor.tables(_PROCESS_UNITS):
        if normalization := _member(unit, _NORMALIZATION):
            facts["mean"], facts["scale"] = normalization.numbers(0, "f"), normalization.numbers(1, "f")
    content = tensor.table(_CONTENT)
    if audio := _member(content, _AUDIO):
        facts["sample_rate"] = audio.integer(0, "I")
    if box := _member(content, _BOUNDING_BOX):
        facts["box_order"], facts["box_type"] = box.numbers(0, "I") or (0, 1, 2, 3), box.integer(1)
    if _member(content, _IMAGE) and (statistics := tensor.table(_STATISTICS)):
        highs, lows = statistics.numbers(0, "f"), statistics.numbers(1, "f")
        facts["image_range"] = (min(lows), max(highs)) if lows and highs and min(lows) < max(highs) else None
    names = [file.text(_NAME) for file in tensor.tables(_FILES) if file.integer(_FILE_TYPE) in _LABEL_FILES]
    if names and zipfile.is_zipfile(io.BytesIO(model)):  # any further files are translations
        with zipfile.ZipFile(io.BytesIO(model)) as archive:
            facts["labels"] = (names[0], archive.read(names[0])) if names[0] in archive.namelist() else None
    return Metadata(**facts)


def _member(table: Table | None, member: int) -> Table | None:
    """The value of the union at the start of `table`, if it is of the type `member`."""
    return table.table(1) if table and table.integer(0) == member else None
