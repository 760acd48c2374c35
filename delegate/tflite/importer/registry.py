"""The table of TFLite ops: each op's translation into graph ops, and its newest supported version."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...backend import Backend
from ...errors import DelegateError, UnsupportedError
from ...graph import Op, Tensor
from ...runtime.opening import absent_with_custom_ops
from ..host.subgraph import HostNode, Subgraph
from .source import Source

Translate = Callable[[Source], Sequence[Tensor]]


@dataclass(frozen=True)
class Row:
    """One TFLite op's entry in the table."""

    translate: Translate
    newest_version: int


ROWS: dict[tuple[str, bool], Row] = {}


def imports(op: str, newest_version: int, custom: bool = False) -> Callable[[Translate], Translate]:
    """Register how a TFLite op becomes graph nodes. The function returns the tensors for the node's outputs.

    The function must raise UnsupportedError for any option that it does not know. `newest_version` is the last version
    that was checked against LiteRT's kernel, and later ones are declined.
    """

    def register(translate: Translate) -> Translate:
        ROWS[op, custom] = Row(translate, newest_version)
        return translate

    return register


def imports_as(op: str, newest_version: int, translation: Op) -> None:
    """Register a TFLite op that has no options, and is one op of ours on the same inputs."""
    imports(op, newest_version)(lambda node: node.apply(translation, *node.inputs()))


def translation_of(subgraph: Subgraph, node: HostNode, backends: Sequence[Backend]) -> Translate:
    """The function that translates the node. Raises UnsupportedError if its op or version is unknown."""
    row = ROWS.get((node.op, node.custom)) or _backends_row(subgraph, node, backends)
    if row is None:
        raise UnsupportedError(f"{node.op} is not supported")
    _require_version(node.op, node.version, row.newest_version)
    return row.translate


def _require_version(op: str, version: int, newest: int) -> None:
    if version > newest:
        raise UnsupportedError(f"{op} is supported up to version {newest}, not {version}")


def _backends_row(subgraph: Subgraph, host: HostNode, backends: Sequence[Backend]) -> Row | None:
    """The translation of a custom op, from the first backend that defines one."""
    bringers: list[Backend | type[Backend]] = [*backends, *absent_with_custom_ops(backends)] if host.custom else []
    backend = next((backend for backend in bringers if host.op in backend.custom_ops), None)
    if backend is None:
        return None
    custom, version = backend.custom_ops[host.op], subgraph.custom_version(host)
    _require_version(host.op, version, custom.newest_version)

    def translate(node: Source) -> Sequence[Tensor]:
        try:
            return node.apply(custom.read(host.custom_options, version), *node.inputs())
        except DelegateError:
            raise
        except Exception as error:
            raise UnsupportedError(f"{backend.name} cannot read this {host.op}: {error!r}") from error

    return Row(translate, custom.newest_version)
