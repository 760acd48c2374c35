"""A model with its inputs: what each tool starts from."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from ..checking.inspector import GraphInspector
from ..errors import InputError
from ..graph import Array, Shape, TensorType
from ..tflite import Delegate
from .files import File, files_in
from .inputs.arrays import fit, random_array, read_arrays
from .inputs.image_files import open_picture
from .inputs.images import Convention, Levels, Range, as_input, image_layout
from .inputs.sound import SOUND_SUFFIXES, Recording, read_recording, waveform_axis
from .models.model import Port
from .models.onnx_model import AnyModel, AnySession, OnnxModel, open_model

T = TypeVar("T")
Progress = Callable[[str], contextlib.AbstractContextManager[object]]
ByPort = Sequence[T | tuple[str, T]] | Mapping[str, T]
"""Values for a model's inputs. Each is given by name, or else goes to the first input that has no value yet."""
Values = Sequence[tuple[str | None, File | Array]]


@dataclass(frozen=True)
class Batch:
    """Files that are run one after another as the same input."""

    files: list[Path]
    sub_folders: dict[Path, str]
    """For each file in a sub-folder of a given folder, the name of its topmost sub-folder."""
    job_for: Callable[[Path], Job]


@dataclass
class Job:
    """A model and its inputs, as `prepare` returns them."""

    model: AnyModel
    ports: list[Port]
    """The model's inputs, in the shapes that were asked for."""
    seed: int
    progress: Progress
    given: dict[str, Array] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """For each input, where it comes from and what was done to it."""
    files: list[Path] = field(default_factory=list)
    """The input files that were read."""
    pictures: dict[str, Image.Image] = field(default_factory=dict)
    """For each input that was made from a picture, that picture at its original size."""
    recordings: list[Recording] = field(default_factory=list)
    """The whole recordings. `given` has only the first window of each."""
    sample_rate: int | None = None
    batch: Batch | None = None
    """The files of a batch. If this is set, the job's own inputs are all random."""
    convention: Convention | None = None
    following: Callable[[Convention], Job] | None = None
    """Returns this job with its pictures prepared by a convention, which then also applies to the rest of a batch."""

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each input."""
        return {port.name: self.given.get(port.name, port).shape for port in self.ports}

    def inputs(self, run: int = 0) -> dict[str, Array]:
        """The inputs for a run. Those that were not given are random, and differ from run to run."""
        generator = np.random.default_rng([self.seed, run])
        return {**{port.name: random_array(port, generator) for port in self.ports}, **self.given}

    def start(
        self,
        delegate: Delegate | GraphInspector | None,
        threads: int = 0,
        resolver: str = "AUTO",
        inputs: Mapping[str, Array] | None = None,
    ) -> tuple[AnySession, dict[str, Array]]:
        """Open a session and run it once, since some partitions compile only then. Returns it and its outputs."""
        what = f"Compiling for {', '.join(delegate.options.backends)}" if delegate else "Running without the delegate"
        threads = delegate.options.number_of_threads if delegate else threads
        with self.progress(what):
            session: AnySession
            if isinstance(self.model, OnnxModel):
                ours = delegate.options if isinstance(delegate, Delegate) else delegate
                session = self.model.open(self.shapes, ours, threads or 1, resolver)
            else:
                assert not isinstance(delegate, GraphInspector)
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
    sample_rate: int | None = None,
    seed: int = 0,
    progress: Progress = contextlib.nullcontext,
    input_range: Range | None = None,
) -> Job:
    """Open a model, and read arrays or files for its inputs. Any other inputs get random values.

    An image becomes (pixel - mean) / scale, and sound is resampled to `sample_rate`; the defaults come from the model's
    metadata. `input_range` gives the values of black and white in an image of more than 8 bits. A folder, or several
    files for one input, make a job for `run_batch`. Each slow step of a tool runs inside `progress(description)`.
    """
    opened = open_model(model, signature)
    ports = {port.name: port for port in opened.inputs}
    for port, shape in assign(opened, as_pairs(shapes), "shapes"):
        if any(isinstance(extent, range) for extent in shape):
            raise InputError(f"input {port} is given a range of extents, which only `delegate compile` takes")
        if len(shape) != len(port.shape) or min(shape, default=1) < 1:
            raise InputError(f"input {port} takes {len(port.shape)} positive extents, not the shape {list(shape)}")
        ports[port.name] = dataclasses.replace(port, shape=TensorType(shape, "uint8").shape, open_axes=())

    convention: Convention | None = None
    picture_at = functools.lru_cache(len(ports))(lambda path: open_picture(path, input_range))

    def read(job: Job, port: Port, path: Path) -> tuple[Array, str]:
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path}: it is empty")
        layout = image_layout(port.shape, port.open_axes) if port.dtype.kind in "iuf" else None
        if path.suffix.lower() in SOUND_SUFFIXES or (layout is None and waveform_axis(port) is not None):
            recording, note = read_recording(path, port, sample_rate)
            job.recordings.append(recording)
            return next(recording.windows()), note
        if layout is None:
            raise InputError(f"{path}: input {port} does not take an image; give it a .npy file")
        picture, depth = picture_at(path)
        job.pictures[port.name], (array, note) = picture, as_input(picture, port, layout, mean, scale, convention)
        return array, f"{picture.width}×{picture.height} image{depth}{note}"

    def following(values: Values, found: Convention) -> Job:
        nonlocal convention
        convention = found
        return job_of(values)

    def job_of(values: Values) -> Job:
        files = [Path(value) for _, value in values if isinstance(value, str | os.PathLike)]
        job = Job(opened, list(ports.values()), seed, progress, files=files, sample_rate=sample_rate)
        job.convention, job.following = convention, functools.partial(following, values)
        sources = [each for name, value in values for each in _sources(opened, name, value)]
        for declared, (origin, value) in assign(opened, sources, "inputs"):
            port = ports[declared.name]
            array, note = read(job, port, value) if isinstance(value, Path) else fit(value, port, origin)
            job.given[port.name], job.notes[port.name] = array, f"{origin}: {note}"
        _share_named_extents(job)
        job.notes = {
            port.name: job.notes.get(port.name) or f"random {port.dtype}{list(port.shape)}, seed {seed}"
            for port in job.ports
        }
        return job

    values = [_split(opened, x) if name is None and isinstance(x, str) else (name, x) for name, x in as_pairs(inputs)]
    if batch := _batch(opened, values, job_of):
        return dataclasses.replace(job_of([]), batch=batch)
    return job_of(values)


def _batch(model: AnyModel, values: Values, job_of: Callable[[Values], Job]) -> Batch | None:
    """A Batch if the values include a folder, or several files that can only be meant for one input."""
    paths = {place: Path(value) for place, (_, value) in enumerate(values) if isinstance(value, str | os.PathLike)}
    names = dict.fromkeys(name for name, _ in values)
    has_one_left = len(model.inputs) - len(names.keys() - {None}) == 1
    for name in names:
        places = [place for place in paths if values[place][0] == name]
        if name is None and not has_one_left:
            places = [place for place in places if paths[place].is_dir()]
        if len(places) > 1 or any(paths[place].is_dir() for place in places):
            break
    else:
        return None
    listed = {paths[place]: files_in(paths[place]) if paths[place].is_dir() else [paths[place]] for place in places}
    files = list(dict.fromkeys(file for each in listed.values() for file in each))
    ways = {file: file.relative_to(given).parts for given, each in listed.items() for file in each}
    before = values[: places[0]]
    after = [value for place, value in enumerate(values) if place > places[0] and place not in places]
    return Batch(
        files,
        {file: way[0] for file, way in ways.items() if len(way) > 1},
        lambda file: job_of([*before, (name, file), *after]),
    )


def _share_named_extents(job: Job) -> None:
    """Give each named open axis of a random input the extent that the same name has in a given or resized input."""
    settled = [port for port in job.ports if port.name in job.given or not port.open_axes]
    extents = {symbol: job.shapes[port.name][axis] for port in settled for axis, symbol in port.symbols}
    for position, port in enumerate(job.ports):
        if port not in settled:
            named = {axis: extents[symbol] for axis, symbol in port.symbols if symbol in extents}
            shape = tuple(named.get(axis, extent) for axis, extent in enumerate(port.shape))
            job.ports[position] = dataclasses.replace(port, shape=shape)


def as_job(model: Job | File) -> Job:
    """A job for a single run, prepared with the defaults if `model` is a path."""
    if isinstance(model, Job) and model.batch:
        count, ports = len(model.batch.files), _listed(model.model)
        raise InputError(f"{model.model.path}: {count} inputs are too many, as only run takes a batch; it has {ports}")
    return model if isinstance(model, Job) else prepare(model)


def as_pairs(values: ByPort[T]) -> list[tuple[str | None, T]]:
    """Normalise values for inputs to (name or None, value) pairs."""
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
    """Split NAME=FILE or a plain FILE. Both the name and the file may contain an equals sign."""
    for cut in (index for index, char in enumerate(text) if char == "="):
        if _find(model, text[:cut]):
            return text[:cut], text[cut + 1 :]
    name, _, path = text.rpartition("=")
    return (name, path) if name and not os.path.exists(text) and os.path.exists(path) else (None, text)


def assign(model: AnyModel, values: Sequence[tuple[str | None, T]], what: str) -> list[tuple[Port, T]]:
    """Match values to the model's inputs, by name or else in order. `what` names the values in an error."""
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
