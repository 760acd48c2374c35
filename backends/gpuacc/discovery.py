"""Finds an OpenCL device that works, and asks it for its limits."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import threading

import pyopencl as cl

from delegate.backend import DiskCache
from delegate.backend.machine_code.cpu import host_features
from delegate.backend.sources import source_hash
from delegate.errors import BackendUnavailableError
from delegate.text import one_line

from .device import process
from .device.device import Device
from .device.programs import Compiler
from .target import PARAMETER_LIMIT, UNLIMITED, Target, floor_power_of_two

_INSTALL = "install the OpenCL driver of your GPU or, to run on the CPU, PoCL: `apt install pocl-opencl-icd`"
if os.uname().machine == "x86_64":  # pip has no PoCL for Arm
    _INSTALL += ", or `pip install 'pyopencl[pocl]'`, whose PoCL is too old for the newest CPUs"
_IEEE_FLOATS = cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.INF_NAN  # the embedded profile may lack them
_opening = threading.Lock()


def open_device(choice: str) -> Device:
    """Open the first device that matches `choice` or PYOPENCL_CTX, and passes the self-test. GPUs come first."""
    problems = []
    with process.using_opencl(), _opening:
        for handle in _candidates(choice or os.environ.get("PYOPENCL_CTX", "")):
            opened = _open(handle)
            if isinstance(opened, Device):
                return opened
            problems.append(opened)
    raise BackendUnavailableError(f"{'; '.join(problems)}; choose another gpu-device, or {_INSTALL}")


def describe_devices(chosen: Device) -> dict[str, str]:
    """Every device, under the name that `gpu-device` takes."""
    described = {}
    for (platform, index), device in _all_devices().items():
        kind = "a GPU" if device.type & cl.device_type.GPU else "not a GPU"
        facts = f"{kind}, {device.global_mem_size >> 20} MiB, {device.platform.name}"
        use = ", in use" if device == chosen.handle else ""
        described[f"device {platform}:{index}"] = f"{device.name.strip()} ({facts}){use}"
    return described | ({"worked around": ", ".join(chosen.faults)} if chosen.faults else {})


def _candidates(choice: str) -> list[cl.Device]:
    devices = _all_devices()
    if not devices:
        raise BackendUnavailableError(f"there is no OpenCL device; {_INSTALL}")
    platform_choice, _, device_choice = choice.lower().partition(":")

    def fits(part: str, index: int, name: str) -> bool:
        return int(part) == index if part.isdecimal() else part in name.lower()

    chosen = [
        device
        for (platform_index, index), device in devices.items()
        if (fits(platform_choice, platform_index, device.platform.name) and fits(device_choice, index, device.name))
        or (not set(choice) <= set("0123456789:") and choice.lower() in device.name.lower())
    ]
    if not chosen:
        listed = ", ".join(f"{platform}:{index} ({device.name})" for (platform, index), device in devices.items())
        raise BackendUnavailableError(f"no OpenCL device fits {choice!r}; set gpu-device to one of {listed}")
    return sorted(chosen, key=lambda device: (not device.type & cl.device_type.GPU, bool(device.host_unified_memory)))


def _all_devices() -> dict[tuple[int, int], cl.Device]:
    """All devices by (platform index, device index). Errors are ignored, since OpenCL reports "none" as an error."""
    devices = {}
    with contextlib.suppress(cl.Error):
        for platform_index, platform in enumerate(cl.get_platforms()):
            with contextlib.suppress(cl.Error):
                devices.update({(platform_index, index): each for index, each in enumerate(platform.get_devices())})
    return devices


@functools.cache
def _open(handle: cl.Device) -> Device | str:
    """The opened device, or the reason why it is unusable."""
    name = handle.name.strip()
    if not handle.endian_little:
        return f"{name} is big-endian"
    if handle.single_fp_config & _IEEE_FLOATS != _IEEE_FLOATS:
        return f"{name} does not round to nearest, or has no infinity and NaN"
    if handle.max_parameter_size < PARAMETER_LIMIT:
        return f"{name} takes only {handle.max_parameter_size} bytes of arguments for a kernel"
    try:
        context, target = cl.Context([handle]), _describe(handle)
        compiler = Compiler(context, handle, target.divides_exactly)
    except cl.Error as error:
        return f"{name} cannot build a program ({one_line(error)})"
    is_simulator = handle.platform.name == "Oclgrind"
    device = Device(
        name,
        handle,
        context,
        compiler,
        target,
        memory_bytes=handle.global_mem_size,
        buffer_limit=handle.max_mem_alloc_size,
        shares_host_memory=bool(handle.host_unified_memory) and not is_simulator,
        checks_bounds=is_simulator,
    )
    try:
        return tested(device)
    except (cl.Error, BackendUnavailableError) as error:
        return f"{name} cannot run the self-test ({one_line(error)})"


def tested(device: Device) -> Device | str:
    """The device with workarounds for its self-test failures, or why it cannot be used. The verdict is cached."""
    cache = DiskCache()
    sources = source_hash("delegate"), source_hash(__package__)
    key = f"GpuAcc self-test {sources} {device.compiler.identity} {device.target}"
    if not (verdict := cache.get(key)):
        from .self_test import examine

        cache.put(key, verdict := json.dumps(examine(device)).encode())
    faults, workarounds, refusal = json.loads(verdict)
    if refusal:
        return f"{device.name} fails the self-test of {refusal}"
    return dataclasses.replace(device, target=dataclasses.replace(device.target, **workarounds), faults=tuple(faults))


def _describe(handle: cl.Device) -> Target:
    is_cpu = not handle.type & cl.device_type.GPU
    floats, extensions = cl.device_fp_config, handle.extensions.split()
    exact = floats.CORRECTLY_ROUNDED_DIVIDE_SQRT | floats.DENORM
    return Target(
        is_cpu=is_cpu,
        compute_units=handle.max_compute_units,
        lanes=min(max(floor_power_of_two(handle.native_vector_width_float), 4), 16) if is_cpu else 4,
        group_limit=floor_power_of_two(min(handle.max_work_group_size, handle.max_work_item_sizes[0], 256)),
        local_bytes=handle.local_mem_size,
        has_fast_local_memory=not is_cpu and handle.local_mem_type == cl.device_local_mem_type.LOCAL,
        has_doubles="cl_khr_fp64" in extensions,
        has_fused_multiply_add=bool(handle.single_fp_config & floats.FMA),
        divides_exactly=handle.single_fp_config & exact == exact,
        heavy_work=1 << 16 if is_cpu else 1 << 14,
        # Each limit is some tens of milliseconds on a slow GPU. A CPU has no watchdog, and needs no limit.
        step_limit=UNLIMITED if is_cpu else 1 << 18,
        launch_limit=UNLIMITED if is_cpu else handle.max_compute_units << 28,
        has_command_buffers="cl_khr_command_buffer" in extensions,
        runs_chains=True,
        dot_product=_dot_product(handle, extensions),
    )


def _dot_product(handle: cl.Device, extensions: list[str]) -> str:
    """The 8-bit dot product instruction that the device seems to have. The self-test disables it if it fails."""
    if handle.platform.name == "Portable Computing Language":
        features = host_features() if handle.type & cl.device_type.CPU else ()
        return next((name for name in ("avx512vnni", "avxvnni", "avx2") if name in features), "")
    if "cl_nv_device_attribute_query" in extensions:
        return "nvidia" if (handle.compute_capability_major_nv, handle.compute_capability_minor_nv) >= (6, 1) else ""
    by_extension = {"cl_arm_integer_dot_product_int8": "arm", "cl_khr_integer_dot_product": "khr"}
    return next((kind for extension, kind in by_extension.items() if extension in extensions), "")
