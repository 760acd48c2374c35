"""Random image networks, in which fusion, layout and tiling interact in ways that no single node shows."""

from __future__ import annotations

import contextlib
import random

from ...backend import Backend
from ...errors import GraphError
from ...runtime.placement.support import ask
from .site import SEEDS_PER_TWIST, Twist
from .sketch import Layer, Sketch

NETWORK_DTYPES = ("float32", "int8", "uint8", "int16")
_MOST_ELEMENTS, _TRIES = 40_000, 12
# Each block maps an image to an image. A row has its relative frequency, its ops, and the twist that they need, if any.
# Ops that are joined by | are alternatives.
_BLOCKS = (
    (9, "Conv2D", None),
    (2, "Conv2D Conv2D", Twist.ROOMY),
    (3, "ResizeBilinear|ResizeNearestNeighbor Conv2D Conv2D", Twist.ROOMY),
    (6, "DepthwiseConv2D", None),
    (1, "SpaceToBatch Conv2D|DepthwiseConv2D BatchToSpace", Twist.RARE),  # how converters write a dilation
    (2, "TransposeConv2D", None),
    (3, "FullyConnected|FullyConnected|BatchMatMul", None),
    (3, "AveragePool|MaxPool", None),
    (3, "Pad", None),
    (2, "Concatenate", None),
    (4, "Conv2D|Conv2D|Quantize Concatenate", Twist.BRANCHES),
    (3, "Slice", None),
    (2, "Transpose", None),
    (2, "Reshape Reshape", Twist.RARE),
    (2, "Reshape Transpose|BroadcastTo Reshape", Twist.RARE),  # such as DEPTH_TO_SPACE and TILE
    (4, "Gather|Select|Softmax|Softmax", None),
    (2, "ResizeBilinear|ResizeNearestNeighbor", None),
    (6, "Add|Add|Add|Sub|Mul|Mul|Maximum|Minimum", None),
    (3, "Clamp|Clamp|LeakyRelu|Prelu", None),
    (3, "Logistic|Tanh|HardSwish", None),
    (2, "Quantize|Quantize|Dequantize", Twist.RARE),
    (3, "Mean|Mean|Sum|ReduceMax|ReduceMin", None),
)


def network(backend: Backend, dtype: str, seed: str, has_empty_tensor: bool = False) -> Sketch:
    """A network of up to nine blocks that the backend supports. It has no layers if the backend supports none."""
    grower = _Grower(backend, seed)
    count = grower.random.randint(3, 9)
    empty_from = grower.random.randrange(min(count, 5)) if has_empty_tensor else None
    batch = 0 if empty_from == 0 else grower.random.choice((1, 1, 1, 2, 3))
    sketch = Sketch(dtype, (batch, grower.extent(), grower.extent(), grower.channels()), ())
    for number in range(count):
        if number and number == empty_from:
            sketch = grower.extended(sketch, "Slice", Twist.EMPTY)
        _, ops, twist = grower.random.choices(_BLOCKS, [weight for weight, _, _ in _BLOCKS])[0]
        sketch = grower.extended(sketch, ops, twist)
    return sketch


class _Grower:
    def __init__(self, backend: Backend, seed: str) -> None:
        self._backend, self.random = backend, random.Random(seed)

    def extent(self) -> int:
        return self.random.randint(*self.random.choice(((1, 1), (2, 8), (2, 12), (8, 35), (12, 28))))

    def channels(self) -> int:
        between = self.random.randint
        return self.random.choice((between(1, 4), between(5, 40), 8 * between(1, 8), between(1, 150)))

    def extended(self, sketch: Sketch, ops: str, twist: Twist | None) -> Sketch:
        """The sketch with a block appended, or unchanged if no suitable attributes are found."""
        for _ in range(_TRIES):
            back = self.random.choice((0, 0, 0, self.random.randint(0, len(sketch.layers))))
            layers = [self._layer(op, twist, 0 if index else back) for index, op in enumerate(ops.split())]
            longer = sketch._replace(layers=(*sketch.layers, *layers))
            with contextlib.suppress(GraphError):
                nodes = longer.build().graph.nodes
                is_small_image = nodes[-1].output.rank == 4 and all(x.output.size <= _MOST_ELEMENTS for x in nodes)
                if is_small_image and all(ask(self._backend, node) for node in nodes):
                    return longer
        return sketch

    def _layer(self, ops: str, twist: Twist | None, back: int) -> Layer:
        twist = twist or self.random.choice((Twist.NONE, Twist.NONE, Twist.RARE))
        seed = twist * SEEDS_PER_TWIST + self.random.randrange(SEEDS_PER_TWIST)
        width = self.random.randint(16, 50) if twist is Twist.ROOMY else self.channels()
        return Layer(self.random.choice(ops.split("|")), seed, width, back)
