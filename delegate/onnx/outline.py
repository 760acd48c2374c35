"""What a run needs to know about a model besides its compiled code, as plain data that is cached as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..dtypes import as_dtype
from ..graph import DType, Shape

NOISE = "<noise>"
"""The name of a hidden input that gives random ops a key, and a counter that is unique to the run."""
CONSTANT = "<constant> "
"""The prefix of the outputs through which a segment passes constants to Python."""


class Declared(NamedTuple):
    """An input of a model."""

    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """Each extent is a number, a dimension's name, or None if it is open and unnamed. None if the rank is unknown."""
    has_default: bool

    @property
    def fixed_shape(self) -> Shape | None:
        """The shape, or None if any of it is open."""
        extents = tuple(extent for extent in self.shape or () if isinstance(extent, int))
        return extents if extents == self.shape else None

    def takes(self, shape: Shape) -> bool:
        """Whether `shape` fits. Dimensions with the same name need not agree, since published models reuse names."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(own == extent for own, extent in zip(self.shape, shape, strict=True) if isinstance(own, int))
        )

    def __str__(self) -> str:
        extents = ("?" if extent is None else str(extent) for extent in self.shape or ())
        return f"{self.dtype}[{'...' if self.shape is None else ', '.join(extents)}]"


class BodyOutline(NamedTuple):
    """The model's graph, a branch, or the body of a loop."""

    inputs: tuple[str, ...]
    nodes: tuple[int, ...]
    """The nodes' numbers in the model."""
    outputs: tuple[str, ...]
    captured: tuple[str, ...]

    @classmethod
    def from_json(cls, data: Any) -> BodyOutline:
        return cls(*map(tuple, data))


class ModelOutline(NamedTuple):
    """A model's inputs, outputs and main body."""

    inputs: Mapping[str, Declared]
    outputs: Mapping[str, str]
    """The name in `body` of each output."""
    body: BodyOutline
    why_open: str = ""
    """Why the model is not one graph of fixed shapes, if it is not."""
    has_regions: bool = False
    """Whether that graph has a loop or a branch."""

    def to_json(self) -> object:
        return self._replace(inputs={name: (x.dtype.name, *x[1:]) for name, x in self.inputs.items()})  # type: ignore[misc]

    @classmethod
    def from_json(cls, data: Any) -> ModelOutline:
        inputs, outputs, body, *others = data
        declared = {
            name: Declared(as_dtype(dtype), None if shape is None else tuple(shape), has_default)
            for name, (dtype, shape, has_default) in inputs.items()
        }
        return cls(declared, outputs, BodyOutline.from_json(body), *others)


class Remainder(NamedTuple):
    """The nodes of a body that have yet to run, and the names of the values that they start from."""

    nodes: tuple[int, ...]
    outputs: tuple[str, ...]
    variables: tuple[str, ...]
    known: tuple[str, ...] = ()
    """Values that are compiled into the next segment as constants, so that it depends on more than their shapes."""


class PythonNode(NamedTuple):
    """A node that Python runs between segments: an op on sequences, or a loop or a branch that is not compiled."""

    op: str
    place: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """A subgraph is given as a BodyOutline."""
    row_types: tuple[tuple[Shape, str], ...]
    """The declared shape and element type of one row, for each output in which a Loop collects rows."""

    @classmethod
    def from_json(cls, data: Any) -> PythonNode:
        node = cls(*data)
        if node.op not in ("If", "Loop"):
            return node
        return node._replace(attributes={name: BodyOutline.from_json(x) for name, x in node.attributes.items()})


class Continuation(NamedTuple):
    """What runs after a segment's graph: some nodes in Python, and then the remaining nodes."""

    in_python: tuple[PythonNode, ...] = ()
    remainder: Remainder | None = None

    @classmethod
    def from_json(cls, data: Any) -> Continuation:
        in_python, remainder = data
        return cls(tuple(map(PythonNode.from_json, in_python)), remainder and Remainder(*map(tuple, remainder)))
