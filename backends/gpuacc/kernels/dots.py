"""8-bit products on a device with an instruction that multiplies four pairs of bytes and adds them up.

The kernel is the usual product, with a word of four channels in place of each channel. The instruction takes signed
weights, and inputs of a fixed signedness. Other operands are shifted into those ranges, and the sum is corrected:

    Σ (x - z) w  =  Σ x (w + offset)  -  Σ x offset  -  z Σ w

An input of the wrong signedness has its top bit flipped, which shifts x and z equally. The kernel computes the second
term with one more instruction per row. The padding holds z, so the third term is a constant for each column.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from delegate.caching import cached_property
from delegate.graph import Array
from delegate.lowering import Accumulator, Call, Expr, Load, View, transform

from ..codegen.expressions import is_aligned
from ..codegen.functions import lane, type_name
from ..codegen.source import Source
from ..target import NEEDS_OPENCL_C_3, Target, ceil_divide
from .contraction import Product, ProductKernel
from .tiles import Problem, Tile

_WORD = np.dtype(np.uint32)
_ON_SIGNED_WORDS = {
    "khr": "{sum} += dot_4x8packed_ss_int(word, {weights});  " + NEEDS_OPENCL_C_3,
    "nvidia": '__asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"({sum}) : "r"(word), "r"({weights}));',
    "arm": "{sum} += arm_dot(as_char4(word), as_char4({weights}));",
}
# These are inline assembly, because PoCL targets the newest CPU that its LLVM knows, which may lack the instruction.
_ON_UNSIGNED_VECTORS = {
    "avx512vnni": ['__asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(words), "v"(weights));'],
    "avxvnni": ['__asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(words), "x"(weights));'],
    "avx2": [
        "SUMS even, odd;",
        '__asm__("vpsllw $8, %1, %0; vpsraw $8, %0, %0" : "=v"(even) : "v"(weights));',
        '__asm__("vpsraw $8, %1, %0" : "=v"(odd) : "v"(weights));',
        '__asm__("vpmaddwd %2, %1, %0" : "=v"(even) : "v"(words & 0xFF00FFu), "v"(even));',
        '__asm__("vpmaddwd %2, %1, %0" : "=v"(odd) : "v"(words >> 8 & 0xFF00FFu), "v"(odd));',
        "total += even + odd;",
    ],
}


@dataclass(frozen=True, eq=False, kw_only=True)
class DotProduct(Product):
    """A Product whose weights, plus `offset`, are packed four to a word. `value` corrects for the zero point."""

    offset: int

    @property
    def macs(self) -> int:
        return self.output.size * self.windows[0].size * self.windows[1].size * self.input.shape[-1]


def rewrite(product: Product, target: Target) -> Iterator[Product]:
    """Turn a large 8-bit product into a DotProduct, if the device has such an instruction."""
    image, output = product.input, product.output
    has_words = image.dtype.itemsize == 1 and image.strides[-1] == 1 and image.shape[-1] > 1
    # 4 columns fill the narrowest x86 vector
    is_worthwhile = product.macs >= target.heavy_work and product.weights.shape[-1] >= 4
    if not (target.dot_product and has_words and is_worthwhile and product.weights.is_constant):
        yield product
        return
    weights = product.weights.without_repeats().array().astype(np.int16)
    offset = min(127 - int(weights.max()), 0) or max(-128 - int(weights.min()), 0)
    zero_point = product.zero_point + _flip(image, target)
    totals = weights.sum((-4, -3, -2), np.int64).reshape(*weights.shape[:-5], 1, 1, 1, -1)[..., : output.shape[-1]]
    words = View.constant(_in_words(weights + offset))
    yield DotProduct(
        output=output,
        value=_with_addend(product.value, (-zero_point * totals).astype(np.int32), output),
        nodes=product.nodes,
        input=image,
        weights=words.broadcast_to((*product.weights.shape[:-5], *words.shape[-5:])),
        windows=product.windows,
        zero_point=0,
        padding=product.padding,
        offset=offset,
    )


def _flip(image: View, target: Target) -> int:
    """What is added to an input to bring it into the instruction's range."""
    return 128 * ((image.dtype.kind == "i") - (target.dot_product in _ON_SIGNED_WORDS))


def _in_words(weights: Array) -> Array:
    """From [..., C, columns] to [..., words, columns]. Zeros fill the last word."""
    *outer, channels, columns = weights.shape
    padded = np.zeros((*outer, columns, 4 * ceil_divide(channels, 4)), np.int8)
    padded[..., :channels] = weights.swapaxes(-1, -2)
    return padded.view(_WORD).swapaxes(-1, -2)


def _with_addend(value: Expr, addend: Array, output: View) -> Expr:
    """The epilogue with a constant added to its accumulator. It is folded into the bias, if there is one."""

    def load(values: Array) -> Load:
        return Load(View.constant(values).broadcast_to(output.shape))

    added = Accumulator(np.int32) + load(addend)

    def change(expr: Expr) -> Expr:
        match expr:
            case Accumulator():
                return added
            case Call(function="add", args=(first, Load(view=bias, args=()))) if first is added and bias.is_constant:
                return added.args[0] + load(addend + bias.without_repeats().array())
        return expr

    return transform(value, change)


class DotProductKernel(ProductKernel[DotProduct]):
    """contraction.cl, with the device's dot product instruction as its multiply-add."""

    def _define_arithmetic(self, source: Source, tile: Tile) -> None:
        super()._define_arithmetic(source, tile)
        vector, kind, lanes = type_name(_WORD, tile.lanes), self.target.dot_product, range(tile.lanes)
        if kind in _ON_UNSIGNED_VECTORS:
            # Without these registers, LLVM would abort the process. An #error only fails the self-test.
            body = [f"#ifndef {'__AVX512F__' if tile.lanes == 16 else '__AVX2__'}", "#error no registers", "#endif"]
            body += ["SUMS total = sums, words = (SUMS)(word);", *_ON_UNSIGNED_VECTORS[kind], "return total;"]
        else:
            body = [f"uint sum{i} = {lane('sums', i)}, weights{i} = {lane('weights', i)};" for i in lanes]
            body += [_ON_SIGNED_WORDS[kind].format(sum=f"sum{i}", weights=f"weights{i}") for i in lanes]
            body.append(f"return (SUMS)({', '.join(f'sum{i}' for i in lanes)});")
        source.function("MULTIPLY_ADD", vector, {"sums": vector, "word": "uint", "weights": vector}, body)
        if self.primitive.offset:
            source.define(OFFSETS=source.argument(int(np.full(4, self.primitive.offset, np.int8).view(np.int32)[0])))

    def _inputs(self, source: Source) -> str:
        """Here `channel` counts words. A pixel's last word may be partial, and must not read into the next pixel."""
        image = self.primitive.input
        channels, flip = image.shape[-1], 0x80808080 * bool(_flip(image, self.target))
        if channels < 4:
            shifted = (f"(uint)as_uchar((pixel)[{index}]) << {8 * index}" for index in range(channels))
            return f"({' | '.join(shifted)}) ^ {flip >> 8 * (4 - channels)}u"
        if channels % 4 == 0 and is_aligned(image, 4):
            return f"*(global const INPUTS *)((pixel) + 4 * (channel)) ^ {flip}u"
        start = f"LESSER(4 * (int)(channel), {channels - 4})"
        return f"(as_uint(vload4(0, (pixel) + {start})) ^ {flip}u) >> 8 * (4 * (channel) - {start})"

    @cached_property
    def _shape(self) -> Problem:
        image = self.primitive.input
        steps = () if self.target.is_cpu else (4, 2)
        step = next((n for n in steps if image.shape[-1] % (4 * n) == 0 and is_aligned(image, 4 * n)), 1)
        return dataclasses.replace(
            self._dense_shape(),
            channels=ceil_divide(image.shape[-1], 4),
            step=step,
            row_sums=bool(self.primitive.offset),
            operand_registers=2 if self.target.dot_product == "avx2" else 1,
        )
