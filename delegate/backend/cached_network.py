"""A cached network: one file with all the compiled code of a model, to carry to another machine.

docs/reference/formats.md gives the layout. Its cache entries are looked up by key like any others, so a file made for
another model or release only causes cache misses. It may have code for several kinds of CPU, and stores equal blobs
once.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import struct
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from ..errors import OptionError
from ..records import fields_of, integers, integers_of, record, texts_of
from .blobs import Blob, Location, in_cached_networks
from .cache import DiskCache, write_whole
from .machine_code.cpu import CpuTarget
from .memory import ALIGNMENT

_FORMAT = b"multidelegate cached network "
_MAGIC = b"multidelegate cached network 3\n\0"
_SEEDS = {b"multidelegate cached network 2\n\0": 0, _MAGIC: 1}  # checksum seeds, so the checksum covers the version too
_HEADER = struct.Struct("<32s4Q")  # the magic; the size; the checksum of what follows it; the index's offset and size
_CHECKED_FROM = 48
_VERSION_1_COMMENT = b"multidelegate cached network 1"
_LONGEST_TARGET = 512  # an executable names its target within this many bytes of its start

Libraries = Mapping[CpuTarget | None, bytes]
"""The section that the C library reads, for each target. The key is None for code that is not for a CPU."""

_targets_by_path: dict[str, list[CpuTarget]] = {}


class Index(NamedTuple):
    """The table of contents of a cached network."""

    blobs: dict[str, Location]
    entries: dict[str, bytes]
    libraries: Libraries
    """The best target comes first."""

    @property
    def targets(self) -> list[CpuTarget]:
        """The CPUs that the file has code for, best first."""
        return list(filter(None, self.libraries))


def load_cached_network(path: str) -> None:
    """Make the file's entries and blobs available to the caches. An unusable file only costs time, so just warn."""
    _targets_by_path[path] = []
    try:
        index = read_index(path)
    except (OSError, ValueError) as error:
        warnings.warn(f"the cached network {path} is not used: {error}", stacklevel=4)
        return
    _targets_by_path[path] = index.targets
    in_cached_networks.update(index.blobs)
    DiskCache.preload(index.entries)


def warn_if_for_another_cpu(path: str, cpu: CpuTarget | None) -> None:
    """Warn if a loaded cached network has code, but none that `cpu` can run."""
    if cpu and _targets_by_path[path] and not best_target(path, cpu):
        targets = "; ".join(target.description for target in _targets_by_path[path])
        cause = f"it was compiled for another CPU ({targets}), and this one is {cpu.description}"
        warnings.warn(f"the cached network {path} is not used: {cause}", stacklevel=4)


def best_target(path: str, cpu: CpuTarget) -> CpuTarget | None:
    """The best target of a loaded cached network that `cpu` can run, or None."""
    return next(filter(cpu.can_run, _targets_by_path.get(path, ())), None)


def is_cached_network(path: str) -> bool:
    """Whether the file starts like a cached network. The rest of it is not checked."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):  # a pipe can be read only once
            with open(path, "rb") as file:
                return file.read(len(_FORMAT)) == _FORMAT
    return False


def read_index(path: str) -> Index:
    """Read a cached network's index. Raises ValueError if the file is damaged or of an unknown version."""
    with open(path, "rb") as file:
        start = file.read(_HEADER.size)
        if start.startswith(b"PK"):
            return _read_version_1(path)
        if len(start) < _HEADER.size or not start.startswith(tuple(_SEEDS)):
            raise ValueError("it is cut short, or of another format or version")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return _read(os.path.abspath(path), content)


def save_cached_network(path: str, entries: Mapping[str, bytes], blobs: Iterable[Blob], libraries: Libraries) -> None:
    """Write cache entries and blobs to one file."""
    parts: list[bytes | memoryview] = []
    places: list[int] = []
    names, offset = [], _HEADER.size
    for blob in blobs:
        names.append(blob.name)
        places += offset, blob.data.size
        parts += blob.data.data, bytes(-blob.data.size % ALIGNMENT)
        offset += blob.data.size + len(parts[-1])
    best_first = sorted(filter(None, libraries), key=lambda target: -target.rank)
    targets = (
        record(x.description, x.architecture, integers(x.required_words), x.key, libraries[x]) for x in best_first
    )
    lists = (record(*fields) for fields in (names, entries, entries.values(), targets))
    index = record(integers(places), libraries.get(None, b""), *lists)
    parts = [integers([offset, len(index)]), *parts, index]
    start = struct.pack("<32s2Q", _MAGIC, offset + len(index), _checksum(parts, _MAGIC))
    try:
        write_whole(Path(path), [start, *parts])
    except OSError as error:
        raise OptionError(f"cannot write {path}: {error.strerror}") from None


def _read(path: str, content: mmap.mmap) -> Index:
    """Read version 2 or 3."""
    magic, size, checksum, index_offset, index_size = _HEADER.unpack_from(content)
    if len(content) < size:
        raise ValueError(f"it is cut short, at {len(content):,} of {size:,} bytes")
    with memoryview(content)[_CHECKED_FROM:] as checked:
        if len(content) != size or _checksum([checked], magic) != checksum:
            raise ValueError("it is damaged")
    places, library, blob_names, entry_names, entries, *more = fields_of(
        content[index_offset : index_offset + index_size]
    )
    numbers, version = integers_of(places), int(magic.removeprefix(_FORMAT).split()[0])
    locations = [Location(path, *place) for place in zip(numbers[::2], numbers[1::2], strict=True)]
    targets = map(fields_of, fields_of(b"".join(more)))
    libraries: Libraries = {_target(*fields): own for *fields, own in targets}
    return Index(
        dict(zip(texts_of(blob_names), locations, strict=True)),
        dict(zip(texts_of(entry_names), fields_of(entries), strict=True)),
        libraries or {_target_of_version_2(library, locations, content) if version == 2 else None: library},
    )


def _target(description: bytes, architecture: bytes, words: bytes, key: bytes = b"") -> CpuTarget:
    return CpuTarget(description.decode(), architecture.decode(), tuple(integers_of(words)), key.decode())


def _target_of_version_2(library: bytes, blobs: Sequence[Location], content: mmap.mmap) -> CpuTarget | None:
    """Version 2 names its target only in its executables, so read it from a variant's first blob, which is one."""
    subgraphs = fields_of(fields_of(library)[3]) if library else []
    partitions = (partition for subgraph in subgraphs for partition in fields_of(fields_of(subgraph)[3]))
    variants = (variant for partition in partitions for variant in fields_of(fields_of(partition)[2]))
    starts = (blobs[at].offset for variant in variants for at in integers_of(fields_of(variant)[3])[:1])
    return next((_target(*fields_of(content[start : start + _LONGEST_TARGET])[:3]) for start in starts), None)


def _read_version_1(path: str) -> Index:
    """Read version 1, which is a zip archive of cache entries."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            if archive.comment != _VERSION_1_COMMENT:
                raise ValueError("it is of another format or version")
            return Index({}, {name: archive.read(name) for name in archive.namelist()}, {})
    except (EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise ValueError(error) from None


def _checksum(parts: Sequence[bytes | memoryview], magic: bytes) -> int:
    digest = xxhash.xxh64(seed=_SEEDS[magic])
    for part in parts:
        digest.update(part)
    return digest.intdigest()
