"""Computes cache keys without building a graph, and reads and writes the cache entries."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...backend import Backend, Blob
from ...backend.blobs import find_blob
from ...backend.cache import CacheFolder, entry_in_memory, read_entry, write_entry
from ...backend.contract import MachineCodeBackend, cache_key_of, cpu_target_of
from ...backend.sources import source_hash
from ..opening import absent_with_custom_ops, reference_backend
from .archive import Archive

# Every other option is part of the key. A backend's own key covers the last two if its code depends on them.
OPTIONS_OUTSIDE_THE_KEY = (
    "cached_network_filepath",
    "save_cached_network",
    "logging_severity",
    "serialize_to_dot",
    "enable_internal_profiling",
    "backend_options",  # a backend's declared options enter the key as fields of its own Options
    "number_of_threads",
    "cpu_target",
)


class Store:
    """The cache entries of one model for one set of backends and options. The `repr` of a name goes into its key."""

    def __init__(self, model: str | None, backends: Sequence[Backend], archive: Archive | None = None) -> None:
        """`model` must identify everything that the front end's translation depends on. If None, nothing is stored.

        `archive` also gets each entry and blob that is read or written.
        """
        self.backends, self.archive = backends, archive
        self._prefix, self._folder = model and _key_prefix(model, backends, cache_key_of), CacheFolder()
        options = backends[0].options
        reads_file = options.cached_network_filepath and not options.save_cached_network
        self._prefix_in_file = model and reads_file and _key_prefix(model, backends, _key_in_file)
        if archive:
            archive.add_target(cpu_target_of(backends))

    @property
    def keeps_entries(self) -> bool:
        return bool(self._prefix)

    def get(self, name: object) -> bytes | None:
        return self.get_from_file(name) or self.get_from_cache(name)

    def get_from_file(self, name: object) -> bytes | None:
        """Read an entry from the cached network. Its code may target an older CPU, so do not copy it to the cache."""
        return entry_in_memory(f"{self._prefix_in_file} {name!r}") if self._prefix_in_file else None

    def get_from_cache(self, name: object) -> bytes | None:
        content = read_entry(self._key(name), self._folder) if self._prefix else None
        if content is not None and self.archive:
            self.archive.add_entry(self._key(name), content)
        return content

    def put(self, name: object, content: bytes) -> None:
        if self._prefix:
            write_entry(self._key(name), content, self._folder)
            if self.archive:
                self.archive.add_entry(self._key(name), content)

    def blob(self, name: str) -> Blob | None:
        blob = find_blob(name, self._folder)
        if blob and self.archive:
            self.archive.add_blobs([blob])
        return blob

    def _key(self, name: object) -> str:
        return f"{self._prefix} {name!r}"


def _key_in_file(backend: Backend) -> str | None:
    """The backend's cache key for the best target in the cached network that this CPU can run."""
    from ...backend.cached_network import best_target

    key = cache_key_of(backend)
    if key is None or not isinstance(backend, MachineCodeBackend):
        return key
    return backend.cache_key_for(
        best_target(backend.options.cached_network_filepath, backend.cpu_target) or backend.cpu_target
    )


def _key_prefix(model: str, backends: Sequence[Backend], key_of: Callable[[Backend], str | None]) -> str | None:
    """The start of every key. None if a backend has no cache key, so that nothing can be cached."""
    keys = list(map(key_of, backends))
    if None in keys or absent_with_custom_ops(backends):
        return None
    left_out = (*OPTIONS_OUTSIDE_THE_KEY, "backends")  # the backends' names may be spelt in any case
    options = [item for backend in backends for item in vars(backend.options).items() if item[0] not in left_out]
    sources = source_hash("delegate"), reference_backend().cache_key()  # that backend folds the constants
    return repr((sources, model, [backend.name for backend in backends], keys, options))
