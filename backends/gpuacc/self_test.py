"""The self-test: small programs that are compiled as a model would be, and compared with NumPy."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from delegate.backend import Options
from delegate.errors import BackendUnavailableError
from delegate.graph import Array
from delegate.graph.ops import Window
from delegate.lowering import (
    Accumulator,
    Call,
    Conv,
    Expr,
    Load,
    Map,
    MatMul,
    Primitive,
    Program,
    Reduce,
    View,
    clamp,
    evaluate,
    select,
)
from delegate.lowering.expr import call

from .compiler import build_workload
from .device.device import Device

_SHORT_LOOPS = 4096  # steps; a step may take several iterations of nested loops, and llvmpipe allows 65,535 in all


class Check(NamedTuple):
    """One test of the device, and what to do if it fails."""

    subject: str
    passes: Callable[[Device], bool]
    workarounds: Sequence[Mapping[str, Any]] = ()
    """Changes to the target, of which the first that passes is kept. If none does, the device is refused."""
    feature: str = ""
    """For an optional feature, the field of the target that enables it. The check is skipped if that is off."""


class Verdict(NamedTuple):
    """The result of the self-test. `refusal` is the subject of a check that no workaround fixed, or ""."""

    faults: list[str]
    """The subjects that are worked around."""
    workarounds: dict[str, Any]
    refusal: str


def examine(device: Device) -> Verdict:
    """Run all the checks, trying each one's workarounds if it fails.

    A driver error counts as a failure while workarounds remain. After that it is raised, since it may be temporary and
    must not be cached.
    """
    faults: list[str] = []
    workarounds: dict[str, Any] = {}

    def passes(check: Check, workaround: Mapping[str, Any]) -> bool:
        target = dataclasses.replace(device.target, **{**workarounds, **workaround})
        try:
            is_off = check.feature and not getattr(target, check.feature)
            return is_off or check.passes(dataclasses.replace(device, target=target))
        except (cl.Error, BackendUnavailableError):
            if not check.workarounds or workaround is check.workarounds[-1]:
                raise
            return False

    for check in CHECKS:
        if passes(check, {}):
            continue
        workaround = next((each for each in check.workarounds if passes(check, each)), None)
        if workaround is None:
            return Verdict(faults, workarounds, check.subject)
        faults.append(check.subject)
        workarounds.update(workaround)
    return Verdict(faults, workarounds, "")


def _run(device: Device, primitives: Sequence[Primitive], *inputs: tuple[View, Array], **options: Any) -> list[Array]:
    """Run, and return each primitive's output. A first run on zeros checks that no state is left behind."""
    outputs = [primitive.output for primitive in primitives]
    arrays = [np.empty(view.shape, view.dtype) for view in outputs]
    program = Program(tuple(x.storage for x, _ in inputs), tuple(x.storage for x in outputs), tuple(primitives))
    workload = build_workload(program, device, Options(**options))
    if inputs:
        workload.run([np.zeros_like(values) for _, values in inputs], arrays)
    workload.run([values for _, values in inputs], arrays)
    return arrays


def _as_heavy(device: Device) -> Device:
    """A copy of the device on which small tensors get the kernels that large ones would."""
    return dataclasses.replace(device, target=dataclasses.replace(device.target, heavy_work=0, compute_units=1))


def _pairs(dtype: Any) -> tuple[Expr, Expr]:
    """Every pair of 16 numbers, among them the extremes of an integer type."""
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        values = np.append([0.5, -0.5, 1.5, 2.5, -2.5, 3, 2**24], rng.standard_normal(9) * 4).astype(dtype)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = np.append(np.array([0, 1, -1, 3, -70, low, high], dtype), rng.integers(low, high, 9, dtype))
    first, second = (Load(View.constant(grid.ravel())) for grid in np.meshgrid(values, values))
    return first, second


def _computes(device: Device, values: Sequence[Expr], tolerance: float = 0) -> bool:
    """Whether the device computes these expressions, of one type, correctly. One kernel puts each in its own row."""
    expected = np.stack([evaluate(value) for value in values])
    row, value = Load(View.constant(np.arange(len(values))[:, None], np.int32)), values[0]
    for index, other in enumerate(values[1:], 1):
        value = select(call("equal", row, index), other, value)
    table = Map(output=View.empty(expected.shape, expected.dtype), value=value)
    (actual,) = _run(_as_heavy(device), [table.map_views(lambda view: view.broadcast_to(expected.shape))])
    return bool(np.allclose(actual, expected, tolerance, tolerance) if tolerance else np.array_equal(actual, expected))


def _integers(device: Device) -> bool:
    values = []
    for dtype in np.int8, np.int32, np.int64:
        a, b = _pairs(dtype)
        count, divisor = b & (8 * a.dtype.itemsize - 1), b & 0x7E | 1
        values += [a * b - a, abs(a), a << count, a >> count, call("leading_zeros", a), a / divisor]
        values += [clamp(a, -58, 81), select(a < b, a, ~b), a.cast(np.int64) < 5]
    x, multiplier = _pairs(np.int32)
    scales = Load(View.constant(np.exp2(np.linspace(-30, 0, 256)).view(np.int64)))
    values += [
        call("rescale", x, multiplier & 0x7FFFFFFF, multiplier >> 27),
        Call("rescale_double", np.int32, x, scales),
    ]
    return _computes(device, [value.cast(np.int64) for value in values])


def _rounding(dtype: Any, device: Device) -> bool:
    a, b = _pairs(dtype)
    values = [call(name, a) for name in ("floor", "ceil", "round_even", "round_away")]
    return _computes(device, [*values, a * 1.1 + b, a - a * b, (a * 3).cast(np.int32).cast(dtype)])


def _division(device: Device) -> bool:
    a, b = _pairs(np.float32)
    return _computes(device, [a / b, call("sqrt", abs(a * b))])


def _functions(device: Device) -> bool:
    a, b = (clamp(x, -8, 8) for x in _pairs(np.float32))
    values = [call(name, a) for name in ("exp", "tanh", "erf", "sin", "cos")]
    return _computes(device, [*values, call("log", abs(a)), call("power", abs(a), b)], 1e-5)


def _loops(device: Device) -> bool:
    """Check a loop of 70,000 steps. It computes a power, since a compiler would replace a sum by a product."""
    steps = 70_000
    terms = Load(View.constant([3], np.int32).broadcast_to((1, steps)))
    output = View.empty((1,), np.int32)
    power = Reduce(
        output=output, value=Accumulator(np.int32), kind="product", extents=(steps,), body=terms, ordered=True
    )
    (actual,) = _run(device, [power])
    return bool(actual.view(np.uint32)[0] == pow(3, steps, 2**32))


def _convolves(dtype: Any, device: Device, **options: Any) -> bool:
    """Check a convolution. Floats are small whole numbers, so that their sums are exact in any order."""
    rng, is_float = np.random.default_rng(0), np.dtype(dtype).kind == "f"
    limits = (-8, 8) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    image = rng.integers(*limits, (1, 1, 9, 32)).astype(dtype)
    weights = rng.integers(*(limits if is_float else (-128, 128)), (20, 1, 2, 32)).astype(
        dtype if is_float else np.int8
    )
    zero_point, sums = 0 if is_float else 5, np.dtype(np.float32 if is_float else np.int32)
    source = View.empty(image.shape, dtype)
    convolution = Conv(
        output=View.empty((1, 1, 9, 20), sums),
        value=Accumulator(sums),
        input=source,
        weights=View.constant(weights),
        input_zero_point=zero_point,
        windows=(Window(1), Window(2, outputs=9)),
    )
    (actual,) = _run(_as_heavy(device), [convolution], (source, image), **options)
    pixels = np.pad(image[0, 0].astype(sums) - zero_point, ((0, 1), (0, 0)))
    return np.array_equal(actual[0, 0], pixels[:-1] @ weights[:, 0, 0].T + pixels[1:] @ weights[:, 0, 1].T)


def _runs_in_order(device: Device) -> bool:
    """Check that kernels run in order: each reads everything that the one before it wrote."""
    first = view = View.empty((96,), np.int32)
    values = expected = np.arange(96, dtype=np.int32)
    maps = []
    for _ in range(4):
        maps.append(Map(output=View.empty((96,), np.int32), value=Load(view.slice(0, 95, 96, -1)) * 3 + Load(view)))
        view, expected = maps[-1].output, expected[::-1] * 3 + expected
    return np.array_equal(_run(device, maps, (first, values))[-1], expected)


def _chains(device: Device) -> bool:
    """Check two products that are small enough to be chained, so that work-items read each other's results."""
    x, *factors = np.random.default_rng(0).integers(-8, 8, (3, 32, 32)).astype(np.float32)
    first = view = View.empty(x.shape, x.dtype)
    products = []
    for weights in map(View.constant, factors):
        output = View.empty(x.shape, x.dtype)
        products.append(MatMul(output=output, value=Accumulator(x.dtype), input=view, weights=weights))
        view = output
    return np.array_equal(_run(_as_heavy(device), products, (first, x))[-1], x @ factors[0] @ factors[1])


def _optional(subject: str, passes: Callable[[Device], bool], feature: str, off: object = False) -> Check:
    return Check(subject, passes, [{feature: off}], feature)


CHECKS = (
    _optional("command buffers", _runs_in_order, "has_command_buffers"),
    Check("integer arithmetic", _integers),
    Check("the rounding of floats", functools.partial(_rounding, np.float32)),
    Check("division and square roots", _division, [{"divides_exactly": False}]),
    Check("transcendental functions", _functions),
    _optional("float64", functools.partial(_rounding, np.float64), "has_doubles"),
    Check("long loops", _loops, [{"step_limit": _SHORT_LOOPS}]),
    Check("work-groups", functools.partial(_convolves, np.float32, reduce_fp32_to_fp16=True), [{"group_limit": 1}]),
    _optional("chains", _chains, "runs_chains"),
    _optional("integer dot products", functools.partial(_convolves, np.int8), "dot_product", ""),
)
