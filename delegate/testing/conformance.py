"""Every conformance case on every selected backend. From any project:

pytest -p delegate.testing.plugin --pyargs delegate.testing.conformance --backend TheirName
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from ..backend.registry import is_built_in
from ..runtime.diagnostics import log
from ..runtime.opening import REFERENCE_BACKEND
from .case import Case, all_cases
from .generated.plans import Plan, report, run_plan
from .model import Model, ModelTensor
from .plugin import record
from .runner import REFERENCE_HOST, Claims, DeclinedError, check, check_claims, coverage_of, open_interpreter

_LISTED = 6  # the most nodes that a failure lists, besides the wrong one
_NO_DOUBLES = "has no float64"  # most phone GPUs lack float64; they must still support every other node of the case


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_case(
    case: Case, backend: str, host: str, backend_options: dict[str, Any], request: pytest.FixtureRequest
) -> None:
    """A built-in backend must run every node of a case. Any other backend must be correct on the nodes it takes."""
    model, flags = case.model(), ["--host", host] * (host != REFERENCE_HOST) + ["--case", case.name]
    with _reported(request, lambda error: report(error, _listing(model), backend, backend_options, *flags)):
        _check_written(model, backend, host, backend_options, request.node)


def _check_written(model: Model, backend: str, host: str, backend_options: dict[str, Any], test: pytest.Item) -> None:
    if host != REFERENCE_HOST:
        if any(tensor.blocks for tensor in model.tensors):
            pytest.skip(f"{host} opens the model, but drops the scales of its blocks")
        try:
            open_interpreter(model.serialize(), host=host, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
        except ValueError as reason:  # an op, a version or a type that is newer than the host
            pytest.skip(f"{host} cannot open the model even without a delegate: {reason}")
    if not is_built_in(backend):
        claims = check_claims(model, backend, host, **backend_options)
        record(test, backend, claims)
        if not claims.nodes:
            pytest.skip(f"{backend} takes no node")
        if claims.left_out:
            pytest.skip(f"{backend} does not preserve NaN and infinity")
        return
    try:
        check(model, backend, host, **backend_options)
    except AssertionError:
        check_claims(model, backend, host, **backend_options)  # if this fails too, its error names the wrong node
        raise
    except DeclinedError as reason:
        if str(reason).endswith(_NO_DOUBLES):
            refusals = check_claims(model, backend, host, **backend_options).refusals
            assert model.may_decline or all(refusal.endswith(_NO_DOUBLES) for refusal in refusals), refusals
            return
        if backend == REFERENCE_BACKEND or not model.may_decline:
            raise
        pytest.skip(f"{backend} declines: {reason}")


def test_generated(
    backend: str, generated: Plan, backend_options: dict[str, Any], request: pytest.FixtureRequest
) -> None:
    """Run cases that are generated to fit what the backend supports."""
    left_out: list[str] = []
    with _reported(request, str):
        nodes = run_plan(generated, backend, backend_options, left_out)
    if generated.effort or not is_built_in(backend):
        record(request.node, backend, Claims(coverage_of(nodes), [], left_out))
    if not nodes:
        pytest.skip(f"{backend} takes no such node")


@contextlib.contextmanager
def _reported(request: pytest.FixtureRequest, describe: Callable[[Exception], str]) -> Iterator[None]:
    """Shorten a failure to a few lines. The backend's traceback is shown only for a single case run with `--case`."""
    is_alone = request.config.getoption("case")
    if is_alone:  # TFLite passes on only an exception's message, but the log has its traceback
        request.getfixturevalue("caplog").set_level(logging.DEBUG, log.name)
    try:
        yield
    except Exception as error:
        cause = error.__cause__ if isinstance(error, AssertionError) else error
        cause = cause if is_alone else None
        raise pytest.fail.Exception(describe(error), pytrace=cause is not None) from cause


def _listing(model: Model) -> str:
    def typed(tensor: ModelTensor | None) -> str:
        return f"t{tensor.index}: {tensor.kind.dtype}{list(tensor.shape or ())}" if tensor else "none"

    lines = [f"{', '.join(map(typed, x.outputs))} = {x.op}({', '.join(map(typed, x.inputs))})" for x in model.nodes]
    return "\n".join(lines[:_LISTED] + ["…"] * (len(lines) > _LISTED))
