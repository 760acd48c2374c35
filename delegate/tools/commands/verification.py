"""`delegate verify`: compares each backend with the reference, and names the first wrong node.

Each node is checked separately; see `checking.examination`. A model can amplify a rounding error without bound, so by
default its outputs are checked only if all its nodes are exact.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...backend import Options
from ...checking.differences import Comparison, compare
from ...checking.watching import WatchingDelegate, WatchingInspector
from ...errors import BackendWarning, InputError
from ...tflite import NodeReport
from ...tflite.run.delegate import DEFAULT_BACKENDS
from ..files import File
from ..job import Job, as_job
from ..models.model import Model
from .inference import count_placement
from .oracle import Answer, Oracle

_RUNS = 3


@dataclass(frozen=True)
class Divergence:
    """The first node that differs from the reference, and how."""

    node: NodeReport
    mismatch: str


@dataclass(frozen=True)
class BackendVerification:
    """The result of `verify` for one backend."""

    backend: str
    ok: bool
    placement: dict[str, int]
    outputs: dict[str, Comparison]
    """For each output, the comparison from its worst run."""
    first_divergence: Divergence | None
    judged_alone: int = 0
    """How many nodes were checked in isolation, on the reference's inputs."""
    stated_accuracy: dict[str, int] = field(default_factory=dict)
    """Each accuracy that the backend states, such as "within 1 step", and the number of nodes that it covers."""
    left_out: list[NodeReport] = field(default_factory=list)
    """The nodes that were excused because they met NaN or infinity, which the backend does not preserve."""
    failures: list[str] = field(default_factory=list)
    """Each failure of the backend that a normal run only warns about, such as a support check that raised."""


@dataclass(frozen=True)
class Verification:
    """The result of `verify`."""

    ok: bool
    reference: str
    runs: int
    backends: list[BackendVerification]


def verify(
    model: Job | File,
    backends: Sequence[str] | str = DEFAULT_BACKENDS,
    *,
    runs: int | None = None,
    tolerance: float | None = None,
    **options: object,
) -> Verification:
    """Check each backend on its own, with the reference kernels running whatever it declines.

    `runs` defaults to three, or to one for a large model that has no state.

    Each node must be within its op's tolerance and any accuracy that the backend states. With `tolerance`, a node
    within that relative L2 error passes too, and the outputs must be within it.
    """
    job, parsed = as_job(model), Options.parse({"backends": backends, **options})
    if not parsed.backends or (runs is not None and runs < 1):
        raise InputError("there is nothing to verify without a backend and a run")
    # The reference must quantise with zero points in the same nodes as the backend. For most backends, that is every
    # node that has the option.
    model_file = job.model if isinstance(job.model, Model) else None
    changed = frozenset(model_file.symmetric_nodes() if model_file and parsed.asymmetric_activations else ())

    def oracle_with(nodes: frozenset[tuple[int, int]]) -> Oracle:
        if not (model_file and nodes):
            return Oracle(job, parsed.backends)
        return Oracle(dataclasses.replace(job, model=model_file.with_asymmetric_inputs(nodes)), parsed.backends)

    usual = oracle_with(changed)
    runs = runs or (1 if usual.is_slow else _RUNS)
    with contextlib.ExitStack() as stack:
        backend_checks: dict[_BackendCheck, frozenset[tuple[int, int]]] = {}
        for name in parsed.backends:
            kind = WatchingDelegate if model_file else WatchingInspector
            delegate = kind(relative=tolerance, **{**dataclasses.asdict(parsed), "backends": [name]})
            stack.callback(delegate.close)
            backend_check = _BackendCheck(job, delegate, usual.resolver, tolerance)
            backend_checks[backend_check] = changed and changed - delegate.left_as_written()
        for nodes in dict.fromkeys(backend_checks.values()):
            for run, answer in enumerate((usual if nodes == changed else oracle_with(nodes)).answers(runs)):
                for backend_check in (each for each, changed_there in backend_checks.items() if changed_there == nodes):
                    backend_check.check(run, answer)
        checked = [backend_check.result() for backend_check in backend_checks]
    return Verification(all(each.ok for each in checked), usual.name, runs, checked)


class _BackendCheck:
    def __init__(
        self, job: Job, delegate: WatchingDelegate | WatchingInspector, resolver: str, tolerance: float | None
    ) -> None:
        self._job, self._delegate, self._resolver, self._tolerance = job, delegate, resolver, tolerance
        self._failures: list[str] = []
        with self._collecting_failures():
            self._session, self._first = job.start(self._delegate, resolver=resolver)
        self._outputs: dict[str, list[Comparison]] = {port.name: [] for port in job.model.outputs}
        self._divergence: Divergence | None = None

    def check(self, run: int, answer: Answer) -> None:
        with self._collecting_failures():
            found = self._session.run(self._job.inputs(run)) if run else self._first
            if not self._divergence:
                with self._job.progress(f"Judging the nodes of {self._delegate.first_backend}"):
                    wrong = self._delegate.examine(answer.tensors)
                self._divergence = Divergence(*wrong) if wrong else None
        is_exact = self._delegate.is_exact and self._resolver != "AUTO"
        allowed = self._tolerance if self._tolerance is not None else 0.0 if is_exact else math.inf
        allowed = math.inf if self._delegate.left_out() else allowed
        for port in self._job.model.outputs:
            comparison = compare(found[port.name], answer.outputs[port.name], allowed, bool(port.scale))
            self._outputs[port.name].append(comparison)

    def result(self) -> BackendVerification:
        delegate, report = self._delegate, self._delegate.report()
        worst = {name: max(runs, key=lambda x: (bool(x.mismatch), x.error)) for name, runs in self._outputs.items()}
        return BackendVerification(
            delegate.first_backend,
            not (self._failures or self._divergence or any(each.mismatch for each in worst.values())),
            count_placement(report),
            worst,
            self._divergence,
            delegate.judged_alone(),
            dict(Counter(node.accuracy for node in report if node.accuracy)),
            delegate.left_out(),
            list(dict.fromkeys(self._failures)),
        )

    @contextlib.contextmanager
    def _collecting_failures(self) -> Iterator[None]:
        """Record each BackendWarning, since the fallback that follows it gives right results and hides the failure."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BackendWarning)
            warnings.filterwarnings("ignore", "the backend .* is ignored")  # a name clash, which was already reported
            yield
        for each in caught:
            if each.category is BackendWarning:
                self._failures.append(str(each.message))
            else:
                warnings.showwarning(each.message, each.category, each.filename, each.lineno)
