"""Makes a failing case as small as it can be and still fail."""

from __future__ import annotations

from collections.abc import Iterator

from ...backend import Backend
from .planning import EDGES, PAST_A_BYTE, PAST_TWO_BYTES
from .running import WrongError, run_case
from .sketch import Sketch
from .twists import Twist

_SIZES = (*EDGES, *PAST_A_BYTE, *(2**power for power in range(10, 17)), *PAST_TWO_BYTES)
_MOST_RUNS = 200


def shrink(sketch: Sketch, error: WrongError, backend: Backend) -> tuple[Sketch, WrongError]:
    tried = {sketch}
    candidates, runs = _simpler(sketch), 0
    while runs < _MOST_RUNS and (candidate := next(candidates, None)):
        if candidate in tried or not candidate.suits(backend):
            continue
        tried.add(candidate)
        runs += 1
        try:
            run_case(candidate, backend)
        except WrongError as smaller:
            sketch, error, candidates = candidate, smaller, _simpler(candidate)
    return sketch, error


def _simpler(sketch: Sketch) -> Iterator[Sketch]:
    """The boldest steps come first."""
    yield sketch.twisted(Twist.NONE)
    layers = list(enumerate(sketch.layers))
    if len(layers) > 1:
        yield from (sketch._replace(layers=(layer._replace(on_host=False),)) for _, layer in layers)
        yield from (sketch.with_layer(position) for position, _ in reversed(layers))
    yield from (sketch.with_layer(i, layer._replace(on_host=False)) for i, layer in layers if layer.on_host)
    for size in _SIZES:
        yield from (sketch.resized(axis, size) for axis, extent in enumerate(sketch.shape) if size < extent)
        yield from (sketch.with_layer(i, layer._replace(width=size)) for i, layer in layers if size < layer.width)
