"""The generated cases of a backend, in lots that are each one test."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...backend import Backend, Options, Support, create_backend
from ...graph import Node
from ...runtime.closing import close_each
from ..runner import faults_as_errors
from .planning import Planner
from .recipes import RECIPES
from .running import WrongError, run_case
from .shrinking import shrink
from .sketch import DTYPES, Sketch

GRAPHS = "graphs"
_GRAPHS_PER_ROUND, _FEW_GRAPHS = 24, 2


class Plan(NamedTuple):
    subject: str
    """The name of an op, GRAPHS, or the text of one case."""
    dtype: str = ""
    effort: int = 1

    def __str__(self) -> str:
        return f"{self.subject}-{self.dtype}" if self.dtype else self.subject

    def sketches(self, backend: Backend) -> Iterator[Sketch]:
        if not self.dtype:
            return iter([sketch] if (sketch := Sketch.parse(self.subject)).suits(backend) else [])
        planner = Planner(backend, self.dtype, str(self))
        if self.subject == GRAPHS:
            return planner.graphs(_GRAPHS_PER_ROUND * self.effort or _FEW_GRAPHS)
        return planner.single_nodes(self.subject, self.effort)


def plans(effort: int) -> list[Plan]:
    """With no effort, there are only a few graphs."""
    if not effort:
        return [Plan(GRAPHS, dtype, 0) for dtype in ("float32", "int8")]
    return [Plan(subject, dtype, effort) for subject in (*sorted(RECIPES), GRAPHS) for dtype in DTYPES]


def run_plan(plan: Plan, name: str, options: Mapping[str, object]) -> list[Node[Any]]:
    """The nodes that the backend computed. The first failure is shrunk, and raised as an AssertionError."""
    backend = create_backend(name, Options.parse({**options, "backends": [name]}))
    backend.worthwhile = lambda graph: Support.yes()  # type: ignore[method-assign]  # no small case is
    nodes = []
    try:
        with faults_as_errors():
            for sketch in dict.fromkeys(plan.sketches(backend)):
                try:
                    nodes += run_case(sketch, backend)
                except WrongError as error:
                    small, cause = shrink(sketch, error, backend) if plan.dtype else (sketch, error)
                    raise AssertionError(_report(small, cause, name, options)) from cause.__cause__
    finally:
        close_each([backend])
    return nodes


def _report(sketch: Sketch, error: WrongError, name: str, options: Mapping[str, object]) -> str:
    command = ["pytest", "-p", "delegate.testing.plugin", "--pyargs", "delegate.testing.conformance", "--backend", name]
    command += [word for key, value in options.items() for word in ("--option", f"{key}={value}")]
    again = shlex.join([*command, "--case", str(sketch)])
    return f"{name}: {error}\n\n{sketch.build().graph}\n\nTo run it again:\n{again}"
