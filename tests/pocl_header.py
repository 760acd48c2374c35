"""Spares PoCL the built-in functions that a program does not call.

It parses 14,000 declarations for each program, which is a third of a small build, and the tests make over a thousand.
So its header is turned off, and the lines of it that a program needs go before that program. One that is missing is an
error of the build. Processes that the tests start keep the whole header, as do all other drivers.
"""

import functools
import re
import sysconfig
from pathlib import Path

from delegate_backends.gpuacc.device.programs import Compiler

HEADERS = {
    "PoCL 3.1+debian": Path("/usr/share/pocl/include/opencl-c.h"),
    "PoCL 3.0-rc2": Path(sysconfig.get_path("platlib"), "pocl_binary_distribution/.libs/share/pocl/include/opencl-c.h"),
}
INCLUDE_GUARD = "_OPENCL_H_"
DECLARATION = re.compile(r"\w[\w *]*__ovld [\w *]*?(\w+)\([^;]*\);")


@functools.cache
def lines_of(header):
    """Each with the function that it declares, if it is a whole declaration."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text("utf-8"), flags=re.DOTALL)
    text = text.replace(INCLUDE_GUARD, "SHORT_HEADER").replace('#include "', f'#include "{header.parent}/')
    return [(line, match[1] if (match := DECLARATION.fullmatch(line)) else None) for line in text.splitlines() if line]


def shorten(monkeypatch):
    plain_build = Compiler.build

    def build(compiler, source):
        for version, header in HEADERS.items():
            if version in compiler.identity and header.exists():
                if INCLUDE_GUARD not in compiler._options:
                    compiler._options += f" -D{INCLUDE_GUARD}"
                words = {None, *re.findall(r"\w+", source)}
                source = "\n".join([*(line for line, name in lines_of(header) if name in words), "#line 1", source])
        return plain_build(compiler, source)

    monkeypatch.setattr(Compiler, "build", build)
