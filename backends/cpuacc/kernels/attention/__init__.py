"""Attention in one kernel, which never holds the whole matrix of scores and reads only the keys that are visible."""

from .careful import RedoneRows, RowChecker
from .few_rows import MOST_ROWS, AttentionInParts, FewRows
from .many_rows import ManyRows
from .rounded import ManyRoundedRows, RoundedAttention
from .words import Words, write_words

__all__ = [
    "MOST_ROWS",
    "AttentionInParts",
    "FewRows",
    "ManyRoundedRows",
    "ManyRows",
    "RedoneRows",
    "RoundedAttention",
    "RowChecker",
    "Words",
    "write_words",
]
