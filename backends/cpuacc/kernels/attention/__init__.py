"""Attention in one kernel, which never holds the whole matrix of scores and reads only the keys that are visible."""

from delegate.lowering import Attention

from ...codegen.vector import Code
from ..loop_nest import Work
from .few_rows import MOST_ROWS, FewRows
from .many_rows import ManyRows

__all__ = ["has_many_rows", "write_attention"]


def has_many_rows(attention: Attention) -> bool:
    return attention.queries.shape[-2] > MOST_ROWS


def write_attention(code: Code, attention: Attention) -> Work:
    return (ManyRows if has_many_rows(attention) else FewRows)(code, attention).write()
