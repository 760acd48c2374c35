"""What the linker does for Arm's hardware, which no emulator needs."""

import struct

import pytest

from delegate.backend.machine_code import Machine, elf
from delegate.backend.machine_code.llvm import Compiler

pytestmark = pytest.mark.only_on("CpuAcc")

ADDRESS_OF_DATA = """
@data = internal constant i64 81985529216486895
define ptr @function() #0 prefix [{words} x i32] zeroinitializer {{ ret ptr @data }}
"""


@pytest.mark.parametrize(("offset", "is_adrp"), [(0xFF4, True), (0xFF8, False), (0xFFC, False), (0x1000, True)])
def test_no_adrp_stands_where_a_cortex_a53_gets_it_wrong(offset, is_adrp):
    compiled = Compiler(Machine("aarch64")).emit_object(ADDRESS_OF_DATA.format(words=offset // 4))
    image, (functions,) = elf.link([compiled], "aarch64")
    assert functions["function"] == offset
    first, add = struct.unpack_from("<2I", image.code, offset)
    assert first & 0x9F000000 == (0x90000000 if is_adrp else 0x10000000)
    distance = (((first >> 5 & 0x7FFFF) << 2 | first >> 29 & 3) ^ 1 << 20) - (1 << 20)
    page = (offset & ~0xFFF) + (distance << 12) if is_adrp else offset + distance
    assert struct.unpack_from("<Q", image.code, page + (add >> 10 & 0xFFF)) == (81985529216486895,)
