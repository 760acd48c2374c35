"""The contract between the runtime and a backend."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

from ..errors import UnsupportedError
from ..tolerance import EXACT, Tolerance
from .options import Options

if TYPE_CHECKING:
    from ..graph import Array, Graph, Node, Op, Tensor
    from .blobs import Blob
    from .machine_code.cpu import CpuTarget

CONTRACT_VERSION = 1


class TooLargeError(UnsupportedError):
    """Raised by `compile` to have the graph split. A single node that is too large goes to the next backend."""


@dataclass(frozen=True)
class Support:
    """A backend's answer about one node. It is true if the node is supported; a refusal has a reason."""

    reason: str | None

    @classmethod
    def yes(cls) -> Support:
        """The node is supported."""
        return cls(None)

    @classmethod
    def no(cls, reason: str) -> Support:
        """A refusal. Users see the reason in the report and in `delegate explain`."""
        return cls(reason)

    def __bool__(self) -> bool:
        return self.reason is None


@dataclass(frozen=True)
class CustomOp:
    """A custom TFLite op that a backend implements. `read` builds an Op from a node's option bytes and version."""

    read: Callable[[bytes, int], Op]
    newest_version: int = 1
    """A node of a later version is declined."""


@dataclass(frozen=True)
class Timing:
    """One measured step of a run: a kernel, with the names of the nodes fused into it, or a transfer."""

    label: str
    seconds: float
    nodes: tuple[str, ...] = ()
    macs: int = 0
    transfer: bool = False


@dataclass(frozen=True)
class NativeEntry:
    """A C function that runs a workload without entering Python, and so without the GIL.

    `function` is the address of `int32_t run(void *context, void **tensors)`, where `tensors` holds the data of
    the inputs and then of the outputs. It returns 0, or a status for which `explain` gives the message.
    """

    function: int
    context: int
    explain: Callable[[int], str]


class Workload(ABC):
    """A compiled graph. It is run by one thread at a time, while other workloads may run in other threads."""

    _needs_closing = True
    native: NativeEntry | None = None
    in_place: Mapping[int, int] = MappingProxyType({})
    """Maps an input's position to the position of an output that may share its memory when `native` is called."""

    @abstractmethod
    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fill `outputs` from `inputs`, or raise ExecutionError if the data is at fault.

        The arrays are C-contiguous, have the types and the order of the graph's inputs and outputs, do not
        overlap, and are valid only during the call. Inputs must not be written.
        """

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        """Run once, and return the time of each step."""
        return [_timed("workload", lambda: self.run(inputs, outputs))]

    def save(self) -> Sequence[Blob] | None:
        """The blobs from which `Backend.restore` can rebuild this workload in another process; None if unsupported."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free the workload's resources. Called once, after the last run and before the backend's `close`."""


class StatefulWorkload(Workload):
    """A workload that can keep inputs on its device between runs. Not yet part of the documented contract."""

    @abstractmethod
    def keep_state(self, successors: Mapping[int, int], values: Sequence[Array]) -> bool:
        """Copy the `values` of some inputs to the device and keep them there. Return False to decline.

        `successors` maps each of those inputs to the output that replaces it after a successful run. The runtime reads
        `native` again after this call, and runs only that entry until `return_state`. The entry must not access the
        host's memory for these inputs and outputs.
        """

    @abstractmethod
    def return_state(self, values: Sequence[Array]) -> None:
        """Copy the kept inputs back from the device into `values`, and stop keeping them."""


class ResizableWorkload(Workload):
    """A workload with open sizes; see `Traits.takes_open_sizes`. Not yet part of the documented contract."""

    native_resize: int | None = None
    """With a native entry: the address of `bool resize(void *context, const int64_t *results, size_t count)`."""

    @abstractmethod
    def resize(self, results: Sequence[int]) -> None:
        """Switch to new input shapes. `results` has each size's new value, at the index that `Size.keep` returned."""


class Buffer(ABC):
    """Device memory for one tensor. Transfers may be asynchronous: they end by the time that `wait` returns."""

    @abstractmethod
    def upload(self, source: Array) -> None:
        """Start to copy this array to the device."""

    @abstractmethod
    def download(self, destination: Array) -> None:
        """Start to copy the tensor from the device into this array."""


class DeviceWorkload(Workload):
    """A workload with device memory. A run uploads the inputs, launches, downloads the outputs, and waits once."""

    input_buffers: Sequence[Buffer]
    output_buffers: Sequence[Buffer]
    resident_inputs: frozenset[int] = frozenset()
    """The positions of the inputs that are not uploaded. The runtime sets this and `resident_outputs`."""
    resident_outputs: frozenset[int] = frozenset()

    def share_input(self, position: int, source: Buffer) -> bool:
        """Read this input directly from `source` in every run. Return False to have it copied through the host.

        `source` is an output buffer of an earlier workload of the same backend. That workload's `wait` returns before
        this one runs.
        """
        return False

    @abstractmethod
    def launch(self) -> None:
        """Start to compute the output buffers from the input buffers."""

    def wait(self) -> None:
        """Block until all transfers and launches have finished."""

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._upload(inputs)
        self.launch()
        self._download(outputs)
        self.wait()

    def profile(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Timing]:
        return [
            _timed("upload", lambda: self._upload(inputs), self.wait, transfer=True),
            _timed("workload", self.launch, self.wait),
            _timed("download", lambda: self._download(outputs), self.wait, transfer=True),
        ]

    def _upload(self, inputs: Sequence[Array]) -> None:
        for position, (buffer, array) in enumerate(zip(self.input_buffers, inputs, strict=True)):
            if position not in self.resident_inputs:
                buffer.upload(array)

    def _download(self, outputs: Sequence[Array]) -> None:
        for position, (buffer, array) in enumerate(zip(self.output_buffers, outputs, strict=True)):
            if position not in self.resident_outputs:
                buffer.download(array)


@dataclass(frozen=True)
class Traits:
    """Facts about a backend that let the runtime skip work. Not yet part of the documented contract.

    The defaults are right for any backend.
    """

    may_match: bool = True
    """If False, `match` finds nothing, and the runtime does not search for patterns."""
    may_refuse_partitions: bool = True
    """If False, `worthwhile` always says yes, and the runtime does not predict partitions while it claims nodes."""
    takes_open_sizes: bool = False
    """Whether `compile` accepts a graph whose shapes contain a `sizes.Size`, and returns a ResizableWorkload."""


class Backend(ABC):
    """The base class of all backends: it says which nodes it supports, and compiles graphs of them into workloads.

    If this machine cannot run the backend, the constructor raises BackendUnavailableError and says how to fix that.
    """

    name: ClassVar[str]
    contract_version: ClassVar[int] = 1
    """The CONTRACT_VERSION that the backend was written for. Write it as a number, and not as that constant."""
    options_type: ClassVar[type[Options]] = Options
    """The type of `self.options`: a frozen dataclass derived from Options, if the backend has options of its own."""
    custom_ops: ClassVar[Mapping[str, CustomOp]] = {}
    """The custom TFLite ops that the backend implements, by name. Each becomes one Op with the same inputs."""
    wants_simplified_graphs: ClassVar[bool] = True
    """Whether graph passes may replace its nodes by other supported ones that compute the same formula."""
    preserves_nan_and_infinity: ClassVar[bool] = True
    """If False, the conformance suite and `verify` skip, and report, a node that differs on NaN or infinite values."""
    _traits = Traits()
    _needs_closing = True

    def __init__(self, options: Options) -> None:
        self.options = options.as_type(self.options_type)

    def describe(self) -> dict[str, str]:
        """Facts for `delegate backends`, such as the device, each under a short label."""
        return {}

    @abstractmethod
    def supports(self, node: Node[Any]) -> Support:
        """Say cheaply whether `compile` would take this node. A node that is supported must compile."""

    def stated_accuracy(self, node: Node[Any]) -> Tolerance:
        """The error that this backend may add for `node`, beyond the op's own tolerance, given the same inputs."""
        return EXACT

    def worthwhile(self, graph: Graph) -> Support:
        """Say cheaply whether a partition is worth its transfers. After a refusal, the next backend gets its nodes."""
        return Support.yes()

    def match(self, node: Node[Any], producers: Mapping[Tensor, Node[Any]]) -> Sequence[Node[Any]]:
        """Return the nodes of a fusable pattern that ends in `node`, including `node`; or () if there is none.

        The backend need not support them one by one: `compile` gets them unchanged, as a graph of their own.
        `producers` maps tensors to the nodes that compute them, and has only nodes that are still available. A match is
        dropped if a result of any node but the last is needed outside it.
        """
        return ()

    @abstractmethod
    def compile(self, graph: Graph) -> Workload:
        """Turn a graph of supported nodes, or of one match, into a workload.

        The graph's outputs are distinct, and each is produced by a node. Raise TooLargeError to have the graph split.
        Raise BackendUnavailableError if the device proves unusable; the next backend then takes the whole model.
        """

    def cache_key(self) -> str | None:
        """Return a key to have support decisions and saved workloads cached, so that a later start builds no graph.

        The key must include everything that they depend on, such as the backend's version and the device. The model and
        the options, except `number_of_threads`, are added for you. A subclass that only inherits this method is not
        cached, because it may compile differently.
        """
        return None

    def restore(self, blobs: Sequence[Blob]) -> Workload | None:
        """Rebuild a workload from what its `save` returned under the same key. Return None to compile it again."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the device. Called once, after all of this instance's workloads have been closed."""


class MachineCodeBackend(Backend):
    """A backend whose code is for one kind of CPU, and also runs on CPUs with more instructions.

    Not yet part of the documented contract.
    """

    @property
    @abstractmethod
    def cpu_target(self) -> CpuTarget:
        """The CPU that the backend compiles for."""

    @abstractmethod
    def cache_key_for(self, target: CpuTarget) -> str:
        """The `cache_key` that the backend would have if it compiled for `target`."""


def cpu_target_of(backends: Sequence[Backend]) -> CpuTarget | None:
    return next((each.cpu_target for each in backends if isinstance(each, MachineCodeBackend)), None)


def traits_of(backend: Backend) -> Traits:
    """The traits that the backend's own class declares, or else the defaults."""
    return backend._traits if _declares(backend, "_traits") else Backend._traits


def needs_closing(resource: Backend | Workload) -> bool:
    """Whether `close` must be called. That is so unless the resource's own class declares otherwise."""
    return resource._needs_closing or not _declares(resource, "_needs_closing")


def cache_key_of(backend: Backend) -> str | None:
    """The backend's cache key, or None unless its own class defines one."""
    return backend.cache_key() if _declares(backend, "cache_key") else None


def _declares(owner: Backend | Workload, name: str) -> bool:
    """Traits and cache keys hold only for the class that states them, since a subclass may behave differently."""
    return name in vars(type(owner))


def _timed(label: str, *actions: Callable[[], None], transfer: bool = False) -> Timing:
    start = time.perf_counter()
    for action in actions:
        action()
    return Timing(label, time.perf_counter() - start, transfer=transfer)
