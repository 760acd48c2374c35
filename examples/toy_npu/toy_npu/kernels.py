"""One kernel for each primitive. NumPy plays the part of the device."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from delegate.graph import Array
from delegate.graph.ops import Window
from delegate.lowering import (
    Contraction,
    Conv,
    DepthwiseConv,
    Map,
    MatMul,
    Pool,
    Primitive,
    Reduce,
    Scan,
    Scatter,
    Storage,
    TopK,
    View,
    evaluate,
    identity,
)

Memory = Mapping[Storage, Array]
COMBINE: dict[str, np.ufunc] = {"sum": np.add, "product": np.multiply, "minimum": np.fmin, "maximum": np.fmax}


def execute(primitive: Primitive, memory: Memory) -> None:
    """Run a primitive. Its kernel computes the accumulator, and its `value` adds the bias, requantises and clamps."""
    with np.errstate(all="ignore"):
        if isinstance(primitive, Scatter):
            scatter(primitive, memory)
        else:
            accumulator = KERNELS[type(primitive)](primitive, memory)
            array(primitive.output, memory)[...] = evaluate(primitive.value, memory, accumulator)


def array(view: View, memory: Memory) -> Array:
    return view.array(memory[view.storage])


def scatter(step: Scatter, memory: Memory) -> None:
    output = step.output
    elements = memory[output.storage].view(output.dtype)
    grids = np.indices(output.shape, sparse=True)
    places = output.offset + sum(grid * stride for grid, stride in zip(grids, output.strides, strict=True))
    places, values = np.broadcast_arrays(places + evaluate(step.offset, memory), evaluate(step.value, memory))
    if step.add:
        np.add.at(elements, places, values)
    else:
        elements[places] = values


def reduce(step: Reduce, memory: Memory) -> Array:
    """Reduce with `accumulate`, which goes from left to right, as an `ordered` reduction requires."""
    shape, combine = step.output.shape, COMBINE[step.kind]
    terms = np.broadcast_to(evaluate(step.body, memory), shape + step.extents).reshape(*shape, -1)
    return np.asarray(combine(combine.accumulate(terms, -1, terms.dtype)[..., -1], identity(step.kind, terms.dtype)))


def taps(x: Array, windows: Sequence[Window], fill: Any) -> Iterator[tuple[int, int, Array]]:
    """For each tap of the window, yield its row, its column, and the input that it reads for every output."""
    margins = [(window.before, window.after(extent)) for window, extent in zip(windows, x.shape[1:3], strict=True)]
    padded = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
    down, across = windows
    for row, column in np.ndindex(down.size, across.size):
        seen = padded[:, row * down.dilation :: down.stride, column * across.dilation :: across.stride]
        yield row, column, seen[:, : down.outputs, : across.outputs]


def pool(step: Pool, memory: Memory) -> Array:
    x = array(step.input, memory).astype(step.accumulator_type)
    start = identity(step.kind, x.dtype)
    seen = (values for _, _, values in taps(x, step.windows, start))
    return functools.reduce(COMBINE[step.kind], seen, np.asarray(start))


def contraction(products: Callable[[Any, Array, Array], Any]) -> Callable[[Contraction, Memory], Array]:
    """Products are summed in float64, which is exact for those of 8-bit and 16-bit integers."""

    def kernel(step: Contraction, memory: Memory) -> Array:
        x = array(step.input, memory).astype(np.float64) - step.input_zero_point
        weights = array(step.weights, memory).astype(np.float64) - step.weight_zero_point
        total: Array = products(step, x, weights)
        return (total if step.accumulator_type.kind == "f" else total.astype(np.int64)).astype(step.accumulator_type)

    return kernel


def convolve(step: Conv, x: Array, weights: Array) -> Array:
    groups = zip(np.split(x, step.groups, axis=3), np.split(weights, step.groups), strict=True)
    results = [
        sum(np.tensordot(seen, filters[:, row, column], (3, 1)) for row, column, seen in taps(part, step.windows, 0))
        for part, filters in groups
    ]
    return np.concatenate(results, axis=3)


def convolve_depthwise(step: DepthwiseConv, x: Array, weights: Array) -> Any:
    return sum(seen * weights[row, column] for row, column, seen in taps(x, step.windows, 0))


def top_k(step: TopK, memory: Memory) -> Array:
    """A stable sort of the reversed row, reversed again, gives descending order with ties in their original order."""
    x = array(step.input, memory)
    order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return np.asarray(order[..., : step.output.shape[-1]], np.int32)


KERNELS: dict[type[Primitive], Callable[[Any, Memory], Array | None]] = {
    Map: lambda step, memory: None,
    Reduce: reduce,
    Pool: pool,
    Conv: contraction(convolve),
    DepthwiseConv: contraction(convolve_depthwise),
    MatMul: contraction(lambda step, x, weights: x @ weights),
    Scan: lambda step, memory: np.cumsum(array(step.input, memory), -1, step.input.dtype),
    TopK: top_k,
}
