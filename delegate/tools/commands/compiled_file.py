"""`delegate explain FILE`: describes a cached network. docs/reference/formats.md has its layout."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...backend import Options
from ...backend.cached_network import read_index
from ...records import fields_of
from ...tflite.run.recorder import spelt_out
from ..files import File, blaming
from ..models.model import Port
from ..models.onnx_model import AnyModel
from .shape_ranges import Extents


@dataclass(frozen=True)
class CompiledFile:
    """What a cached network holds. Only `delegate compile` records the fields from `model` on."""

    path: str
    bytes: int
    targets: list[str]
    """The CPUs that it has code for. A loader takes the first that it can run."""
    options: dict[str, str]
    """The options that it was compiled with, where they differ from the defaults."""
    needs_python: str | None
    needs_interpreter: str | None
    model: str | None = None
    signature: str | None = None
    shapes: list[dict[str, list[int | str]]] = field(default_factory=list)
    """Each set of input shapes that it has code for. A range is text, as in "1..16"."""
    inputs: dict[str, str] = field(default_factory=dict)
    """Each input's type and quantisation, by name."""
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
    targets = [target.description for target in index.targets]
    if not (library := next(filter(None, index.libraries.values()), None)):
        return CompiledFile(name, size, targets, {}, "it was saved from a graph, and not from a TFLite model", None)
    options, _, _, records, whole_model, *description = fields_of(library)
    subgraphs = list(map(fields_of, fields_of(records)))
    defaults = _by_key(spelt_out(Options(backends=("CpuAcc",))))
    return CompiledFile(
        name,
        size,
        targets,
        {key: value for key, value in _by_key(options).items() if defaults.get(key) != value},
        next((problem.decode() for _, problem, *_ in subgraphs if problem), None),
        fields_of(whole_model)[0].decode() or None,
        **(json.loads(description[0]) if description else {}),
    )


def _by_key(options: bytes) -> dict[str, str]:
    texts = [os.fsdecode(text).removesuffix("\0") for text in fields_of(options)]
    return dict(zip(texts[::2], texts[1::2], strict=True))
