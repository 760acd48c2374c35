"""A model with its inputs: what each tool starts from."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..errors import InputError
from ..graph import Array, Shape, TensorType
from ..tflite import Delegate
from .arrays import fit, random_array, read_arrays
from .files import File
from .media import Levels, read_audio, read_image
from .model import Port
from .onnx_model import AnyModel, AnySession, open_model

T = TypeVar("T")
Progress = Callable[[str], contextlib.AbstractContextManager[object]]
ByPort = Sequence[T | tuple[str, T]] | Mapping[str, T]
"""Values for a model's inputs, each with a name or else for the first input that has none yet."""
_SOUNDS = (".wav", ".flac", ".ogg")


@dataclass
class Job:
    model: AnyModel
    ports: list[Port]
    """The model's inputs, in the shapes that were asked for."""
    seed: int
    progress: Progress
    given: dict[str, Array] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """For each input, where it comes from and what was done to it."""

    @property
    def shapes(self) -> dict[str, Shape]:
        return {port.name: self.given.get(port.name, port).shape for port in self.ports}

    def inputs(self, run: int = 0) -> dict[str, Array]:
        """Inputs that were not given are different in each run."""
        generator = np.random.default_rng([self.seed, run])
        return {**{port.name: random_array(port, generator) for port in self.ports}, **self.given}

    def start(
        self,
        delegate: Delegate | None,
        threads: int = 0,
        resolver: str = "AUTO",
        inputs: Mapping[str, Array] | None = None,
    ) -> tuple[AnySession, dict[str, Array]]:
        """A session and the outputs of its first run, since some partitions are compiled only then."""
        what = f"Compiling for {', '.join(delegate.options.backends)}" if delegate else "Running without the delegate"
        threads = delegate.options.number_of_threads if delegate else threads
        with self.progress(what):
            session = self.model.open(self.shapes, delegate, threads or 1, resolver)
            return session, session.run(inputs or self.inputs())


def prepare(
    model: File,
    inputs: ByPort[File | Array] = (),
    *,
    shapes: ByPort[Sequence[int]] = (),
    signature: str | None = None,
    mean: Levels = None,
    scale: Levels = None,
    sample_rate: int = 16000,
    seed: int = 0,
    progress: Progress = contextlib.nullcontext,
) -> Job:
    """Open a model, and read arrays or files for its inputs. Those that are left are random.

    An image becomes (pixel - mean) / scale, and sound must have `sample_rate`. Each slow step of a tool runs in the
    context `progress(description)`.
    """
    opened = open_model(model, signature)
    ports = {port.name: port for port in opened.inputs}
    for port, shape in _assign(opened, as_pairs(shapes), "shapes"):
        if len(shape) != len(port.shape) or min(shape, default=1) < 1:
            raise InputError(f"input {port} takes {len(port.shape)} positive extents, not the shape {list(shape)}")
        ports[port.name] = dataclasses.replace(port, shape=TensorType(shape, "uint8").shape, open_axes=())
    job = Job(opened, list(ports.values()), seed, progress)
    sources = [each for name, value in as_pairs(inputs) for each in _sources(opened, name, value)]
    for declared, (origin, value) in _assign(opened, sources, "inputs"):
        port = ports[declared.name]
        if not isinstance(value, Path):
            array, note = fit(value, port, origin)
        elif value.suffix.lower() in _SOUNDS:
            array, note = read_audio(value, port, sample_rate)
        else:
            array, note = read_image(value, port, mean, scale)
        job.given[port.name], job.notes[port.name] = array, f"{origin}: {note}"
    _share_named_extents(job)
    job.notes = {
        port.name: job.notes.get(port.name) or f"random {port.dtype}{list(port.shape)}, seed {seed}"
        for port in job.ports
    }
    return job


def _share_named_extents(job: Job) -> None:
    """An input that is left open follows those that were given or resized."""
    settled = [port for port in job.ports if port.name in job.given or not port.open_axes]
    extents = {symbol: job.shapes[port.name][axis] for port in settled for axis, symbol in port.symbols}
    for position, port in enumerate(job.ports):
        if port not in settled:
            named = {axis: extents[symbol] for axis, symbol in port.symbols if symbol in extents}
            shape = tuple(named.get(axis, extent) for axis, extent in enumerate(port.shape))
            job.ports[position] = dataclasses.replace(port, shape=shape)


def as_job(model: Job | File) -> Job:
    return model if isinstance(model, Job) else prepare(model)


def as_pairs(values: ByPort[T]) -> list[tuple[str | None, T]]:
    if isinstance(values, Mapping):
        return list(values.items())
    listed = [values] if isinstance(values, str | os.PathLike | np.ndarray) else values
    return [each if isinstance(each, tuple) and each and isinstance(each[0], str) else (None, each) for each in listed]  # type: ignore[misc]


def _sources(
    model: AnyModel, name: str | None, value: File | Array
) -> Iterator[tuple[str | None, tuple[str, Path | Array]]]:
    """Each array or media file in `value`, with its input's name, if it has one, and its origin."""
    if not isinstance(value, str | os.PathLike):
        yield name, ("an array", np.asarray(value))
        return
    if name is None and isinstance(value, str):
        name, value = _split(model, value)
    path = Path(value)
    if path.suffix.lower() not in (".npy", ".npz"):
        yield name, (str(path), path)
        return
    arrays = read_arrays(path)
    if name is not None and len(arrays) != 1:
        arrays = {name: arrays[name]} if name in arrays else {}
    if not arrays:
        raise InputError(f"{path}: it holds no array for {'an input' if name is None else repr(name)}")
    for position, (key, array) in enumerate(arrays.items()):
        nameless = key == f"arr_{position}" or (len(arrays) == 1 and not _find(model, key))
        if not nameless and name is None and not _find(model, key):
            raise InputError(f"{path}: its array {key!r} is not among the inputs {_listed(model)}")
        yield name or (None if nameless else key), (f"{path}[{key}]" if key else str(path), array)


def _split(model: AnyModel, text: str) -> tuple[str | None, str]:
    """NAME=FILE or FILE, where either may hold an equals sign of its own."""
    for cut in (index for index, char in enumerate(text) if char == "="):
        if _find(model, text[:cut]):
            return text[:cut], text[cut + 1 :]
    name, _, path = text.rpartition("=")
    return (name, path) if name and not os.path.exists(text) and os.path.exists(path) else (None, text)


def _assign(model: AnyModel, values: Sequence[tuple[str | None, T]], what: str) -> list[tuple[Port, T]]:
    assigned: dict[Port, T] = {}
    for name, value in sorted(values, key=lambda pair: pair[0] is None):
        port = (
            next((port for port in model.inputs if port not in assigned), None) if name is None else _find(model, name)
        )
        if port is None:
            problem = f"{len(values)} {what} are too many" if name is None else f"there is no input {name!r}"
            raise InputError(f"{model.path}: {problem}; its inputs are {_listed(model)}")
        if port in assigned:
            raise InputError(f"two {what} were given for {port}")
        assigned[port] = value
    return list(assigned.items())


def _find(model: AnyModel, name: str) -> Port | None:
    by_name = {port.tensor_name: port for port in model.inputs} | {port.name: port for port in model.inputs}
    return by_name.get(name) if name else None


def _listed(model: AnyModel) -> str:
    return ", ".join(map(str, model.inputs)) or "none"
