"""`delegate explain FILE`: describes a cached network. docs/formats.md has its layout."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...backend import Options
from ...backend.cached_network import Index, read_index
from ...records import fields_of, integers_of, texts_of
from ...tflite.run.recorder import spelt_out
from ..files import File, blaming
from ..models.model import Port
from ..models.onnx_model import AnyModel
from .shape_ranges import Extents

_CALLS_BLOBS, _BLOBS_IN_VERSION_2 = 9, 3  # fields of a variant
_LONGEST_TARGET = 256  # bytes at the start of an executable


@dataclass(frozen=True)
class CompiledFile:
    """What a cached network holds. Only `delegate compile` records the fields from `model` on."""

    path: str
    bytes: int
    targets: list[str]
    options: dict[str, str]
    """Those that it was compiled with, where they differ from the defaults."""
    needs_python: str | None
    needs_interpreter: str | None
    model: str | None = None
    signature: str | None = None
    shapes: list[dict[str, list[int | str]]] = field(default_factory=list)
    """Each set of input shapes that it has code for. A range is text, as in "1..16"."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The type and the quantisation of each, by its name."""
    outputs: dict[str, str] = field(default_factory=dict)


def description_of(model: AnyModel, shapes: Sequence[Mapping[str, Extents]]) -> str:
    """The fields of a CompiledFile that do not follow from its code, as JSON."""

    def kinds(ports: Sequence[Port]) -> dict[str, str]:
        return {x.name: x.kind + f", scale {x.scale:.9g}, zero point {x.zero_point}" * bool(x.scale) for x in ports}

    facts: dict[str, object] = {"model": model.path.name, "signature": model.signature, "shapes": shapes}
    facts |= {"inputs": kinds(model.inputs), "outputs": kinds(model.outputs)}
    return json.dumps(facts, default=lambda x: f"{x[0]}..{x[-1]}" if isinstance(x, range) else int(x))


def describe(path: File) -> CompiledFile:
    """Say what a cached network was compiled from and for, and what it needs to run. None of its code is loaded."""
    with blaming(path, "it cannot be described", ValueError):
        index = read_index(os.fspath(path))
    name, size = os.fspath(path), os.path.getsize(path)
    if not index.for_library:
        return CompiledFile(name, size, [], {}, "it was saved from a graph, and not from a TFLite model", None)
    options, _, _, records, whole_model, *description = fields_of(index.for_library)
    subgraphs = list(map(fields_of, fields_of(records)))
    defaults = _by_key(spelt_out(Options(backends=("CpuAcc",))))
    return CompiledFile(
        name,
        size,
        list(dict.fromkeys(_targets(name, index, subgraphs))),
        {key: value for key, value in _by_key(options).items() if defaults.get(key) != value},
        next((problem.decode() for _, problem, *_ in subgraphs if problem), None),
        fields_of(whole_model)[0].decode() or None,
        **(json.loads(description[0]) if description else {}),
    )


def _by_key(options: bytes) -> dict[str, str]:
    texts = [os.fsdecode(text).removesuffix("\0") for text in fields_of(options)]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def _targets(path: str, index: Index, subgraphs: Sequence[Sequence[bytes]]) -> Iterator[str]:
    """The first blob of each call is its executable, whose first field names its CPU."""
    partitions = (fields_of(partition) for subgraph in subgraphs for partition in fields_of(subgraph[3]))
    with open(path, "rb") as file:
        for variant in (fields_of(variant) for partition in partitions for variant in fields_of(partition[2])):
            if index.version == 2:
                names = [list(index.blobs)[position] for position in integers_of(variant[_BLOBS_IN_VERSION_2])[:1]]
            else:
                names = [texts_of(call)[0] for call in fields_of(variant[_CALLS_BLOBS])]
            for name in names:
                file.seek(index.blobs[name].offset)
                yield fields_of(file.read(_LONGEST_TARGET))[0].decode()
