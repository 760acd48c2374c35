"""NumPy arrays as a model's inputs and outputs."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...graph import Array, Shape
from ..files import File, blaming
from ..models.model import Port


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of a .npz file by name, or the one array of a .npy file under the name ""."""
    with blaming(path, "it is not a whole NumPy file of plain numbers", Exception), path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return {"": np.lib.format.read_array(file)}
        with np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}


def save_arrays(path: File, arrays: Mapping[str, Array]) -> None:
    """Like `numpy.savez`, which would mistake an output named "file" for its own argument."""
    with blaming(path, "it cannot be written"), zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array)


def fit(array: Array, port: Port, source: str) -> tuple[Array, str]:
    """Convert an array to the port's shape and type, and describe the steps. Refuses to change an integer's value."""
    steps = [f"{array.dtype}{list(array.shape)}"]
    shape = _fitting_shape(array.shape, port)
    if shape is None:
        raise InputError(f"{source}: its shape is {list(array.shape)}, but the input is {port}; see --shape")
    if shape != array.shape:
        steps.append(f"reshaped to {list(shape)}")
    array = np.asarray(array.reshape(shape), order="C")
    if array.dtype == port.dtype or {array.dtype.kind, port.dtype.kind} <= set("SU"):
        return array, ", ".join(steps)
    if array.dtype.kind in "biuf" and port.dtype.kind in "biufc":
        if array.dtype.kind == "f" and port.scale and not np.isnan(array).any():
            return port.quantize(array), ", ".join([*steps, f"quantised to {port.dtype}"])
        with np.errstate(invalid="ignore"):
            converted = array.astype(port.dtype)
        if port.dtype.kind in "fc" or np.array_equal(converted, array):
            return converted, ", ".join([*steps, f"converted to {port.dtype}"])
    raise InputError(f"{source}: its {array.dtype} values do not fit input {port}")


def random_array(port: Port, generator: np.random.Generator) -> Array:
    """Random values for an input. Unquantised wide integers tend to be indices or counts, so they are 0 or 1."""
    if port.dtype.kind in "SU":
        return generator.integers(0, 100, port.shape).astype("S")
    if port.dtype.kind in "fc":
        return np.asarray(generator.uniform(-1, 1, port.shape), port.dtype)
    if port.dtype.kind in "iu" and (port.scale or port.dtype.itemsize <= 2):
        limits = np.iinfo(port.dtype)
        return np.asarray(generator.integers(limits.min, limits.max, port.shape, endpoint=True), port.dtype)
    return np.asarray(generator.integers(0, 2, port.shape) | (np.prod(port.shape) == 1), port.dtype)


def _fitting_shape(shape: Shape, port: Port) -> Shape | None:
    """The shape to reshape to, or None. Open axes take any extent, and axes of extent 1 may be dropped or added."""
    padded = (*[1] * (len(port.shape) - len(shape)), *shape)
    if len(padded) == len(port.shape) and all(
        extent == port.shape[axis] or axis in port.open_axes for axis, extent in enumerate(padded)
    ):
        return padded
    return port.shape if [n for n in shape if n != 1] == [n for n in port.shape if n != 1] else None
