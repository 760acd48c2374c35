"""AMX's eight tile registers, which are named by number. Each holds up to 16 rows of up to 64 bytes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from delegate.lowering import View

from .vector import Code, Index, Pointer

MOST_ROWS, MOST_ROW_BYTES = 16, 64


@contextlib.contextmanager
def shaped(code: Code, shapes: Sequence[tuple[int, int]]) -> Iterator[None]:
    """Configure each register as (rows, bytes per row). Release them afterwards, so that context switches skip them."""
    palette = np.zeros(64, np.uint8)
    palette[0] = 1
    palette[48 : 48 + len(shapes)], palette[16 : 16 + 2 * len(shapes) : 2] = zip(*shapes, strict=True)
    code.perform("llvm.x86.ldtilecfg", code.address(View.constant(palette)))
    yield
    code.perform("llvm.x86.tilerelease")


def load(register: int, first_row: Pointer, stride: Index) -> None:
    """Load a tile register from rows that are `stride` elements apart."""
    _move("tileloadd64", register, first_row, stride)


def store(register: int, first_row: Pointer, stride: Index) -> None:
    """Store a tile register to rows that are `stride` elements apart."""
    _move("tilestored64", register, first_row, stride)


def multiply(code: Code, instruction: str, total: int, inputs: int, weights: int) -> None:
    """Add the matrix product of the registers `inputs` and `weights` to the register `total`."""
    code.perform(f"llvm.x86.{instruction}", *(f"i8 {register}" for register in (total, inputs, weights)))


def _move(instruction: str, register: int, first_row: Pointer, stride: Index) -> None:
    code = first_row.code
    nbytes = code.as_index(stride * first_row.dtype.itemsize)
    code.perform(f"llvm.x86.{instruction}", f"i8 {register}", first_row, nbytes)
