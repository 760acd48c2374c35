"""A cached network: one file with compiled code, to carry to where the cache is cold or cannot be written.

It is a zip archive of cache entries, whose comment is the format's version. An entry serves only the key that it
was made for, so a bundle from another model, CPU or release is harmless.
"""

from __future__ import annotations

import os
import uuid
import warnings
import zipfile
from pathlib import Path

from ..errors import OptionError
from .cache import DiskCache

_FORMAT = b"multidelegate cached network 1"


def load_bundle(path: str) -> None:
    """A bundle only saves time, so one that cannot be read is a warning."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.comment != _FORMAT:
                raise zipfile.BadZipFile("it is of another format or version")
            DiskCache.preload({name: archive.read(name) for name in archive.namelist()})
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        warnings.warn(f"the cached network {path} is not used: {error}", stacklevel=4)


def save_bundle(path: str) -> None:
    """Write all that this process has compiled or fetched, since backends reuse code without asking the cache."""
    partial = Path(f"{path}.{uuid.uuid4().hex}")
    try:
        with zipfile.ZipFile(partial, "x") as archive:
            archive.comment = _FORMAT
            for name, entry in DiskCache.used_entries().items():
                archive.writestr(name, entry)
        os.replace(partial, path)
    except OSError as error:
        raise OptionError(f"cached-network-filepath: cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
