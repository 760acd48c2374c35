"""Random number generators whose state is an input, so that every backend gives the same numbers."""

from typing import Literal

from ...fields import dataclass
from ..op import Op, require, require_dtype
from ..types import Tensor, TensorType

__all__ = ["RandomBits"]

# The constants of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
THREEFRY_PARITY, THREEFRY_ROTATIONS = 0x1BD11BDA, ((13, 15, 26, 6), (17, 29, 16, 24))
PHILOX_FACTORS, PHILOX_KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


@dataclass(frozen=True, eq=False, repr=False)
class RandomBits(Op):
    """The next state, and `count` uint32 words from Threefry-2x32-20 or Philox-4x32-10.

    The uint64 state holds a key and a counter, which goes up by 1 for each block of words. Philox takes the upper half
    of its counter from a third element if there is one, and otherwise from the key.
    """

    algorithm: Literal["threefry", "philox"]
    count: int

    @property
    def blocks(self) -> int:
        """The number of blocks generated, by which the counter advances."""
        return -(-self.count // (2 if self.algorithm == "threefry" else 4))

    def infer(self, state: Tensor) -> tuple[TensorType, TensorType]:
        require(self.algorithm in ("threefry", "philox"), "the algorithm must be 'threefry' or 'philox'")
        require_dtype(state, "uint64")
        fits = state.shape == (2,) or (state.shape == (3,) and self.algorithm == "philox")
        require(fits, "the state must be a vector of 2 elements, or of 3 for Philox")
        return state.type, TensorType((self.count,), "uint32")
