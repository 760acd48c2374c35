"""Groups a backend's generated cases into tests, runs them, and shrinks a failing case to a minimal one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...backend import Backend, Options, Support, create_backend
from ...errors import BackendWarning
from ...graph import Node
from ...runtime.closing import close_each
from ..runner import faults_as_errors
from .networks import NETWORK_DTYPES, network
from .planning import EDGES, PAST_A_BYTE, PAST_TWO_BYTES, Planner
from .recipes import RECIPES
from .running import WrongError, run_case
from .site import Twist
from .sketch import DTYPES, Sketch

GRAPHS, NETWORKS = "graphs", "networks"
_GRAPHS_PER_ROUND, _FEW_GRAPHS = 24, 2
_SIZES = (*EDGES, *PAST_A_BYTE, *(2**power for power in range(10, 17)), *PAST_TWO_BYTES)
_MOST_RUNS = 200
_EXPECTS_NOT_FINITE = re.compile(r" and not -?(nan|inf|3\.40282\d*e\+38)")  # TFLite clamps infinity to the last
_NOT_FINITE_HINT = "If the device cannot compute with NaN and infinity, set `preserves_nan_and_infinity = False`."


class Plan(NamedTuple):
    """One test's worth of generated cases."""

    subject: str
    """The name of an op, GRAPHS, NETWORKS, or the text of one case."""
    dtype: str = ""
    effort: int = 1

    def __str__(self) -> str:
        return f"{self.subject}-{self.dtype}" if self.dtype else self.subject

    def sketches(self, backend: Backend) -> Iterator[Sketch]:
        """The plan's cases that the backend supports."""
        if not self.dtype:
            return iter([sketch] if (sketch := Sketch.parse(self.subject)).suits(backend) else [])
        if self.subject == NETWORKS:
            numbers = range(_GRAPHS_PER_ROUND * self.effort)
            networks = (network(backend, self.dtype, f"{self} {n}", has_empty_tensor=n % 4 == 3) for n in numbers)
            return (sketch for sketch in networks if sketch.layers)
        planner = Planner(backend, self.dtype, str(self))
        if self.subject == GRAPHS:
            return planner.graphs(_GRAPHS_PER_ROUND * self.effort or _FEW_GRAPHS)
        return planner.single_nodes(self.subject, self.effort)


def plans(effort: int) -> list[Plan]:
    """All the plans for a level of effort. Effort 0 gives only a few graphs."""
    if not effort:
        return [Plan(GRAPHS, dtype, 0) for dtype in ("float32", "int8")]
    networks = [Plan(NETWORKS, dtype, effort) for dtype in NETWORK_DTYPES]
    return [Plan(subject, dtype, effort) for subject in (*sorted(RECIPES), GRAPHS) for dtype in DTYPES] + networks


def run_plan(
    plan: Plan, name: str, options: Mapping[str, object], left_out: list[str] | None = None
) -> list[Node[Any]]:
    """Run a plan, and return the nodes that the backend computed. The first failure is shrunk, and then raised."""
    backend = create_backend(name, Options.parse({**options, "backends": [name]}))
    backend.worthwhile = lambda graph: Support.yes()  # type: ignore[method-assign]  # it would refuse small cases
    nodes = []
    try:
        with faults_as_errors():
            for sketch in dict.fromkeys(plan.sketches(backend)):
                try:
                    nodes += run_case(sketch, backend, left_out)
                except WrongError as error:
                    small, cause = _shrink(sketch, error, backend) if plan.dtype else (sketch, error)
                    problem = report(cause, small.build().graph, name, options, "--case", str(small))
                    raise AssertionError(problem) from cause.__cause__
    except BackendWarning as error:  # there is no case yet, so the command repeats the whole plan
        whole = ["--effort", str(plan.effort), "-k", f"test_generated[{name}-{plan}]"]
        flags = whole if plan.dtype else ["--case", plan.subject]
        raise AssertionError(report(error, f"This was while planning {plan}.", name, options, *flags)) from error
    finally:
        close_each([backend])
    return nodes


def _shrink(sketch: Sketch, error: WrongError, backend: Backend) -> tuple[Sketch, WrongError]:
    """The smallest case found that still fails, with its error."""
    tried = {sketch}
    candidates, runs = _simpler(sketch), 0
    while runs < _MOST_RUNS and (candidate := next(candidates, None)):
        if candidate in tried or not candidate.suits(backend):
            continue
        tried.add(candidate)
        runs += 1
        try:
            run_case(candidate, backend)
        except WrongError as smaller:
            sketch, error, candidates = candidate, smaller, _simpler(candidate)
    return sketch, error


def _simpler(sketch: Sketch) -> Iterator[Sketch]:
    """Simpler variants of a case, the largest simplifications first."""
    yield sketch.twisted(Twist.NONE)
    layers = list(enumerate(sketch.layers))
    if len(layers) > 1:
        yield from (sketch._replace(layers=(layer._replace(on_host=False),)) for _, layer in layers)
        yield from (sketch.with_layer(position) for position, _ in reversed(layers))
    yield from (sketch.with_layer(i, layer._replace(on_host=False)) for i, layer in layers if layer.on_host)
    for size in _SIZES:
        yield from (sketch.resized(axis, size) for axis, extent in enumerate(sketch.shape) if size < extent)
        yield from (sketch.with_layer(i, layer._replace(width=size)) for i, layer in layers if size < layer.width)


def report(error: Exception, nodes: object, name: str, options: Mapping[str, object], *flags: str) -> str:
    """What went wrong, the nodes of the case, and the command that repeats it. `flags` select the case."""
    command = ["pytest", "-p", "delegate.testing.plugin", "--pyargs", "delegate.testing.conformance", "--backend", name]
    command += [word for key, value in options.items() for word in ("--option", f"{key}={value}")]
    hint = f"\n{_NOT_FINITE_HINT}" if _EXPECTS_NOT_FINITE.search(str(error)) else ""
    return f"{name}: {error}{hint}\n\n{nodes}\n\nTo run it again:\n{shlex.join([*command, *flags])}"
