"""Runs conformance cases on CpuAcc with every buffer against a page that cannot be touched.

A buffer can be flush with only one of its two guards, so each case runs both ways. A stray access kills the process.
"""

import contextlib
import ctypes
import functools
import mmap
import weakref
from unittest import mock

import numpy as np

import delegate
from delegate.backend import Blob
from delegate.testing import DeclinedError, check, runner
from delegate.tflite.host import abi
from delegate.tflite.run.node import DelegateNode
from delegate_backends.cpuacc import backend, compiler
from delegate_backends.cpuacc.link import linker
from delegate_backends.cpuacc.runtime import workload

SIDES = ("start", "end")
GUARD_BYTES = 1 << 20  # wide, so that a stride too many lands in it too
FILLING = 0x7E  # a huge number in any type, so that reading memory which was never written shows
IN_ARENA = (2, 3)  # the TfLiteAllocationTypes of memory that the interpreter neither frees nor maps from the file
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def guarded(nbytes, side, content=None, writable=True):
    """Bytes that touch a guard on that side. Without content they hold a pattern, as nothing may count on zeros."""
    size = -(-max(nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + 2 * GUARD_BYTES), np.uint8)
    inside = block[GUARD_BYTES:-GUARD_BYTES]
    array = inside[:nbytes] if side == "start" else inside[size - nbytes :]
    array[...] = FILLING if content is None else content.reshape(-1).view(np.uint8)
    assert mprotect(block.ctypes.data, block.size, 0) == 0
    assert mprotect(inside.ctypes.data, size, mmap.PROT_READ | mmap.PROT_WRITE * writable) == 0
    return array


class GuardedLinker(linker.Linker):
    """Each temporary, each constant and the scratch memory is a blob of its own. Constants cannot be written."""

    def __init__(self, *arguments, side):
        super().__init__(*arguments)
        self.side, self._places = side, {}

    def place_of(self, storage):
        if storage not in self._places:
            data = guarded(storage.nbytes, self.side, storage.data, writable=storage.data is None)
            self._places[storage] = self._add_blob(Blob("guarded", data))
        return self._places[storage]


class GuardedWorkload(workload.CpuWorkload):
    def __init__(self, *arguments, side):
        super().__init__(*arguments)
        self.side = side

    def run(self, inputs, outputs):
        """The way through Python, whose arrays are not always the interpreter's."""
        results = [guarded(array.nbytes, self.side) for array in outputs]
        arguments = [guarded(array.nbytes, self.side, array, writable=False) for array in inputs]
        self.last_arrays = arguments, results  # a profile runs single kernels on them afterwards
        super().run(arguments, results)
        for array, result in zip(outputs, results, strict=True):
            array[...] = result.view(array.dtype).reshape(array.shape)


@contextlib.contextmanager
def guards(side):
    """Also moves the interpreter's tensors out of its arena before each run, since the native entry uses them."""
    alive, plain_invoke, plain_init, nodes = [], runner.invoke, DelegateNode.__init__, weakref.WeakSet()

    def init(node, *arguments):
        plain_init(node, *arguments)
        nodes.add(node)

    def invoke(interpreter, inputs):
        for subgraph in {node.subgraph for node in nodes}:
            for tensor in map(subgraph.raw, range(subgraph.context.tensors_size)):
                if tensor.allocation_type in IN_ARENA and tensor.data and tensor.bytes:
                    alive.append(guarded(tensor.bytes, side, abi.read_bytes(tensor)))
                    tensor.data = alive[-1].ctypes.data
        return plain_invoke(interpreter, inputs)

    with (
        mock.patch.object(DelegateNode, "__init__", init),
        mock.patch.object(runner, "invoke", invoke),
        mock.patch.object(backend.CpuAcc, "cache_key", return_value=None),
        mock.patch.object(compiler, "Linker", functools.partial(GuardedLinker, side=side)),
        mock.patch.object(backend, "CpuWorkload", functools.partial(GuardedWorkload, side=side)),
    ):
        yield


def results_of(graph, feed):
    """Against each guard, and then on several threads, for which the guarded scratch memory has no room."""
    results = []
    for side in SIDES:
        with guards(side):
            results.append(delegate.load(graph, "CpuAcc", number_of_threads=1).run(feed))
    return [*results, delegate.load(graph, "CpuAcc", number_of_threads=3).run(feed)]


def check_case(case):
    for side in SIDES:
        model = case.model()
        print(case.name, "against the", side, flush=True)  # the last line names what crashed
        try:
            with guards(side):
                check(model, "CpuAcc")
        except DeclinedError:
            if not model.may_decline:
                raise
