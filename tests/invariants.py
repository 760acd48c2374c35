"""What must hold for a program of primitives. conftest.py has it checked after each pass.

Open sizes are checked at their examples, so that the check adds no condition on them.
"""

import numpy as np

from delegate.lowering import (
    Accumulator,
    Branch,
    Call,
    Contraction,
    Load,
    Loop,
    Map,
    MatMul,
    Reduce,
    Require,
    Scatter,
    View,
    loads,
    walk,
)
from delegate.sizes import example, is_open

MOST_TRACKED = 1 << 16  # elements or bytes; beyond this, one write counts for the whole storage
CHANGING_TYPE = ("cast", "bitcast")
PREDICATES = ("equal", "not_equal", "less", "less_equal")


class BrokenInvariant(BaseException):
    """No Exception, since the runtime would catch that and fall back to another backend."""


def check_program(program, name):
    memory = Memory(program)
    try:
        memory.run(program.primitives)
        require(all(x in memory.written or not example(x.nbytes) for x in program.outputs), "an output is not written")
    except BrokenInvariant as error:
        raise BrokenInvariant(f"after the pass {name}: {error}") from None


def require(condition, problem):
    if not condition:
        raise BrokenInvariant(problem)


def at_example(view):
    shape, strides = (tuple(map(example, numbers)) for numbers in (view.shape, view.strides))
    return View(view.storage, view.dtype, shape, strides, example(view.offset))


class Memory:
    """Follows which bytes of each storage have been written."""

    def __init__(self, program):
        self.inputs, self.outputs = set(program.inputs), set(program.outputs)
        self.written = {}

    def run(self, primitives):
        for primitive in primitives:
            if isinstance(primitive, Loop):
                self.run(primitive.parts[0])
                self.read(primitive.output)
                self.run(primitive.parts[1])
            elif isinstance(primitive, Branch):
                self.read(primitive.output)
                self.run(primitive.parts[0] + primitive.parts[1])
            elif hasattr(primitive, "whole") or hasattr(primitive, "links"):  # a backend's wrappers around others
                wrapped = getattr(primitive, "links", None) or [primitive.whole]
                self.run(getattr(each, "primitive", each) for each in wrapped)
            else:
                try:
                    check_types(primitive)
                    check_shapes(primitive)
                    self.access(primitive)
                except BrokenInvariant as error:
                    raise BrokenInvariant(f"{type(primitive).__name__} of {primitive.nodes}: {error}") from None

    def access(self, primitive):
        output = primitive.output
        for view in primitive.operands:
            self.read(view)
        for load in loads(*primitive.expressions):
            self.read(load.view, is_moved=bool(load.args))
        require(not output.is_constant and output.storage not in self.inputs, "it writes to a constant or an input")
        nbytes = example(output.storage.nbytes)
        if isinstance(primitive, Scatter):  # the data decides where it writes
            self.written[output.storage] = None
            return
        check_bounds(output)
        if output.storage not in self.written:
            self.written[output.storage] = np.zeros(nbytes, np.uint8) if nbytes <= MOST_TRACKED else None
        if (mask := self.written[output.storage]) is not None:
            marks(output, mask)[...] = -1

    def read(self, view, is_moved=False):
        """A load that `is_moved` adds an offset which only the run knows."""
        if not is_moved:
            check_bounds(view)
        # The output of a block in a loop may hold the value of the iteration before.
        if view.is_constant or view.storage in self.inputs or view.storage in self.outputs:
            return
        if not example(view.storage.nbytes) or 0 in at_example(view).shape:
            return
        require(view.storage in self.written, f"{view} is read before it is written")
        mask = self.written[view.storage]
        if mask is not None and not is_moved and (seen := marks(view, mask)).size <= MOST_TRACKED:
            require((seen == -1).all(), f"a part of {view} is read before it is written")


def marks(view, mask):
    """The view's elements in a mask of bytes. One that is written is -1."""
    return at_example(view)._replace(dtype=np.dtype(f"i{view.dtype.itemsize}")).without_repeats().array(mask)


def check_bounds(view):
    view = at_example(view)
    require(len(view.shape) == len(view.strides), f"{view} lacks a stride")
    moves = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides, strict=True)]
    low, high = (view.offset + sum(side(move, 0) for move in moves) for side in (min, max))
    is_inside = low >= 0 and (high + 1) * view.dtype.itemsize <= example(view.storage.nbytes)
    require(is_inside or not view.size, f"{view} leaves its storage")


def check_types(primitive):
    require(primitive.value.dtype == primitive.output.dtype, "its value and its output differ in type")
    for expr in walk(*primitive.expressions):
        types = [argument.dtype for argument in expr.args]
        if isinstance(expr, Load):
            require(expr.dtype == expr.view.dtype and all(x.kind == "i" for x in types), "a load has a wrong type")
        elif isinstance(expr, Require) or (isinstance(expr, Call) and expr.function == "select"):
            require(types[0] == np.bool_ and set(types[1:]) == {expr.dtype}, f"a choice has the types {types}")
        elif isinstance(expr, Call) and expr.function in PREDICATES:
            require(expr.dtype == np.bool_ and len(set(types)) == 1, f"{expr.function} has the types {types}")
        elif isinstance(expr, Call) and expr.function not in (*CHANGING_TYPE, "rescale_double"):
            require(set(types) == {expr.dtype}, f"{expr.function} has the types {types}")
    accumulators = {expr.dtype for expr in walk(primitive.value) if isinstance(expr, Accumulator)}
    if isinstance(primitive, Map | Scatter):
        require(not accumulators, "it has an accumulator, but computes no sum")
    elif isinstance(primitive, Reduce):
        require(accumulators <= {primitive.body.dtype}, "its body and its accumulator differ in type")
    elif isinstance(primitive, Contraction):
        require(len(accumulators) <= 1, "its accumulators differ in type")


def check_shapes(primitive):
    def require_loads(expr, shape):
        for load in loads(expr):
            require(at_example(load.view).shape in ((), shape), f"{load.view} is loaded for the shape {shape}")

    output = at_example(primitive.output)
    require(is_open(*primitive.output.shape) or output.size, "its output is empty")
    require_loads(primitive.value, output.shape)
    if isinstance(primitive, Reduce):
        extents = tuple(map(example, primitive.extents))
        require(all(extents), "it reduces over nothing")
        require_loads(primitive.body, output.shape + extents)
    elif isinstance(primitive, MatMul):
        *leading, rows, columns = output.shape
        x, weights = at_example(primitive.input).shape, at_example(primitive.weights).shape
        require((x[:-1], weights) == ((*leading, rows), (*leading, x[-1], columns)), f"it multiplies {x} by {weights}")
