"""Generators whose numbers follow from a state that the model supplies."""

from collections.abc import Sequence
from typing import Literal

from ....errors import UnsupportedError
from ....graph import Tensor, ops
from ....graph.op import require
from ...host.option_layouts import GeneratorOptions
from ..registry import imports
from ..source import Source

_ALGORITHMS: dict[int, Literal["threefry", "philox"]] = {1: "philox", 2: "philox", 3: "threefry"}


@imports("STABLEHLO_RNG_BIT_GENERATOR", newest_version=1)
def random_bits(node: Source) -> Sequence[Tensor]:
    code, result = node.options(GeneratorOptions).algorithm, node.output_type(1)  # nothing else gives the shape
    if code not in _ALGORITHMS:
        raise UnsupportedError(f"the generator {code} is unknown")
    require(result.dtype in ("int32", "uint32", "int64", "uint64"), "the bits must fill integers of 32 or 64 bits")
    state, words = node.apply(ops.RandomBits(_ALGORITHMS[code], result.nbytes // 4), node.input(0))
    words = node.step(ops.Reshape(result.shape if result.dtype.itemsize == 4 else (*result.shape, 2)), words)
    return [state, node.step(ops.Bitcast(result.dtype), words)]
