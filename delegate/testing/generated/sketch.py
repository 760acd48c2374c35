"""A generated case as a few numbers, which can be varied, shrunk, and given on the command line."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...backend import Backend
from ...errors import GraphError, OptionError
from ...graph import Shape, ops
from ...runtime.placement.support import ask
from .recipes import RECIPES
from .site import SEEDS_PER_TWIST, Site, Twist

DTYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "float16", "bool")
"""uint8, int8 and int16 are quantised."""
WIDTH = 4
"""The axis number of the first layer's `width`. Axes 0 to 3 are those of the input."""
_LAYER = re.compile(r"(\w+):(\d+):([1-9]\d*):(\d+)(:host)?")
_SHAPE = re.compile(r"\d+(x[1-9]\d*){3}")


class Layer(NamedTuple):
    """One node of a sketch."""

    op: str
    seed: int
    """The seed of its attributes and constants. Its thousands select a `Twist`."""
    width: int
    back: int = 0
    """How many tensors before the latest its operand lies."""
    on_host: bool = False
    """Whether CpuRef runs it, so that the backend gets several partitions."""

    def __str__(self) -> str:
        return f"{self.op}:{self.seed}:{self.width}:{self.back}{':host' * self.on_host}"


class Sketch(NamedTuple):
    """A generated case, from which `build` makes the same graph every time."""

    dtype: str
    shape: Shape
    """The first input's batch, height, width and channels."""
    layers: tuple[Layer, ...]

    @classmethod
    def parse(cls, text: str) -> Sketch:
        """The inverse of `str`. Raises OptionError for invalid text."""
        dtype, shape, *rest = [*text.split("/"), "", ""][: max(text.count("/") + 1, 3)]
        found = [match for match in map(_LAYER.fullmatch, rest) if match and match[1] in RECIPES]
        if dtype not in DTYPES or not _SHAPE.fullmatch(shape) or len(found) != len(rest):
            raise OptionError(f"{text!r} is not a case; a failure prints one, such as int8/1x4x4x16/Conv2D:7:32:0")
        layers = tuple(Layer(match[1], int(match[2]), int(match[3]), int(match[4]), bool(match[5])) for match in found)
        return cls(dtype, tuple(map(int, shape.split("x"))), layers)

    def __str__(self) -> str:
        return "/".join([self.dtype, "x".join(map(str, self.shape)), *map(str, self.layers)])

    def resized(self, axis: int, size: int) -> Sketch:
        """A copy with another size along an input axis, or for WIDTH another width of the first layer."""
        if axis == WIDTH:
            return self.with_layer(0, self.layers[0]._replace(width=size))
        return self._replace(shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def with_layer(self, position: int, *layers: Layer) -> Sketch:
        """A copy in which `layers` replace the layer at `position`."""
        return self._replace(layers=(*self.layers[:position], *layers, *self.layers[position + 1 :]))

    def twisted(self, twist: Twist) -> Sketch:
        """A copy in which every layer has this twist."""
        seeds = (layer.seed % SEEDS_PER_TWIST + twist * SEEDS_PER_TWIST for layer in self.layers)
        return self._replace(layers=tuple(x._replace(seed=seed) for x, seed in zip(self.layers, seeds, strict=True)))

    def build(self, is_twin: bool = False) -> Site:
        """Build the graph, or raise GraphError. Its outputs are the unread results, and occasionally another."""
        site = Site(self.dtype, self.shape, is_twin)
        for layer in self.layers:
            site.begin(layer.seed, layer.width, layer.back)
            RECIPES[layer.op](site, getattr(ops, layer.op))
        read = {tensor for node in site.graph.nodes for tensor in node.inputs}
        for node, layer in zip(site.graph.nodes, self.layers, strict=True):
            for tensor in node.outputs:
                if tensor not in read or layer.seed % 8 == 0:
                    site.graph.output(tensor.name, tensor)
        return site

    def suits(self, backend: Backend) -> bool:
        """Whether the sketch builds, and the backend supports all its nodes."""
        try:
            return all(ask(backend, node) for node in self.build().graph.nodes)
        except GraphError:
            return False
