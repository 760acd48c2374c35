"""Says which nodes GpuAcc supports, and builds or restores workloads. The compiler is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from delegate.backend import Backend, Blob, Options, Support, Workload
from delegate.backend.contract import Traits
from delegate.backend.sources import source_hash
from delegate.errors import OptionError

from .device.device import driver_calls
from .discovery import describe_devices, open_device
from .runtime.executable import Executable, allocate
from .runtime.tuning_file import TuningFile
from .runtime.workload import GpuWorkload

if TYPE_CHECKING:
    from delegate.graph import DType, Graph, Node
    from delegate.lowering import Primitive


class GpuAcc(Backend):
    """The OpenCL backend. Creating it opens a device, and self-tests it unless that result is cached."""

    name = "GpuAcc"
    _traits = Traits(may_match=False, may_refuse_partitions=False)
    _needs_closing = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.device = open_device(options.gpu_device)

    def describe(self) -> dict[str, str]:
        return describe_devices(self.device)

    def supports(self, node: Node[Any]) -> Support:
        from delegate.lowering import support

        from .kernels import KEPT

        # A node that lowers to just a view has no primitive, but its result may still need copying, so check its type.
        result = support(node, self._accepts, KEPT)
        return result and self._takes_types({tensor.dtype for tensor in node.outputs})

    def compile(self, graph: Graph) -> Workload:
        from delegate.lowering import lower

        from .compiler import build_workload
        from .kernels import KEPT

        with driver_calls(self.device.name):
            return build_workload(lower(graph, KEPT), self.device, self.options)

    def cache_key(self) -> str | None:
        """None disables the cache, because tuning must see every kernel and `compile` must report a bad tuning file."""
        device = self.device
        try:
            tuned = TuningFile(self.options).read().get(device.compiler.identity)
        except OptionError:
            return None
        limits = device.memory_bytes, device.buffer_limit, device.checks_bounds
        key = source_hash(__package__), device.compiler.identity, device.target, limits, tuned
        return None if self.options.gpu_tuning_level else repr(key)

    def restore(self, blobs: Sequence[Blob]) -> Workload:
        executable, constants = Executable.from_blob(blobs[0]), blobs[1:]
        with driver_calls(self.device.name):
            buffers = allocate(executable.blocks, constants, self.device)
            return GpuWorkload(executable, constants, buffers, self.device, self.options)

    def _accepts(self, primitive: Primitive) -> Support:
        from delegate.lowering import walk

        if self.device.target.has_doubles:
            return Support.yes()
        types = {expr.dtype for expr in walk(*primitive.expressions)}
        return self._takes_types(types.union(view.dtype for view in primitive.operands))

    def _takes_types(self, types: set[DType]) -> Support:
        if np.dtype(np.float64) in types and not self.device.target.has_doubles:
            return Support.no(f"{self.device.name} has no float64")
        return Support.yes()
