"""The verdict on a device and its driver, which is found once and then kept in the cache."""

from __future__ import annotations

import dataclasses
import json

from delegate.backend import DiskCache
from delegate.backend.sources import source_hash

from .device.device import Device


def tested(device: Device) -> Device | str:
    """The device, described so that its kernels avoid what it gets wrong; or else why it cannot be used."""
    cache = DiskCache()
    sources = source_hash("delegate"), source_hash(__package__)
    key = f"GpuAcc self-test {sources} {device.compiler.identity} {device.target}"
    if not (verdict := cache.get(key)):
        from .checks import examine

        cache.put(key, verdict := json.dumps(examine(device)).encode())
    faults, cures, refusal = json.loads(verdict)
    if refusal:
        return f"{device.name} fails the self-test of {refusal}"
    return dataclasses.replace(device, target=dataclasses.replace(device.target, **cures), faults=tuple(faults))
