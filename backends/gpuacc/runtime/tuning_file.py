"""Where the results of tuning are kept: in a file of the user's, or else in the cache."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from delegate.backend import DiskCache, Options
from delegate.backend.cache import write_whole
from delegate.errors import OptionError

FORMAT_VERSION = 1
_CACHE_KEY = "GpuAcc tuning"

Results = dict[str, dict[str, Any]]
"""By device, then by problem: {"level": the level of the search, "schedule": the fields of the winner}."""


class TuningFile:
    """Reads and writes the results of tuning."""

    def __init__(self, options: Options) -> None:
        self._level = options.gpu_tuning_level
        self._path = Path(options.gpu_tuning_file) if options.gpu_tuning_file else None

    def read(self) -> Results:
        """The stored results. A missing file is an OptionError, unless tuning is on and will create it."""
        try:
            if self._path is None:
                content = DiskCache().get(f"{_CACHE_KEY} {FORMAT_VERSION}")
            else:
                content = self._path.read_bytes() if self._path.exists() or not self._level else None
            return _parse(content) if content else {}
        except (OSError, ValueError) as error:
            raise OptionError(
                f"gpu-tuning-file {self._path} cannot be read: {error}; to make one, name a new file "
                "and set gpu-tuning-level to 1, 2 or 3"
            ) from None

    def write(self, results: Results) -> None:
        """Replace the stored results."""
        content = json.dumps({"version": FORMAT_VERSION, "devices": results}, indent=1, sort_keys=True).encode()
        if self._path is None:
            DiskCache().put(f"{_CACHE_KEY} {FORMAT_VERSION}", content)
            return
        try:
            write_whole(self._path, [content])
        except OSError as error:
            raise OptionError(f"gpu-tuning-file {self._path} cannot be written: {error.strerror}") from None


def _parse(content: bytes) -> Results:
    def is_entry(entry: object) -> bool:
        return isinstance(entry, dict) and isinstance(entry.get("level"), int) and "schedule" in entry

    match json.loads(content):
        case {"version": version, "devices": dict(devices)} if version == FORMAT_VERSION and all(
            isinstance(entries, dict) and all(map(is_entry, entries.values())) for entries in devices.values()
        ):
            return devices
    raise ValueError(f"it is not a tuning file of version {FORMAT_VERSION}")
