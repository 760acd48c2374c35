"""Results as JSON, and as rows of a spreadsheet."""

from __future__ import annotations

import calendar
import csv
import dataclasses
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from .files import File, blaming

Row = Mapping[str, object]
RECORD_SUFFIXES = (".csv", ".json", ".jsonl")
# Text that a spreadsheet would treat as a formula, or would rewrite as a number, a date or a truth value.
_FORMULA = r"[=+\-@\t\r].*"
_NUMBER = r"(?!(0|[1-9]\d{0,10})\Z)[.($€£¥]?\d[\d\s.,:/%e+\-)$€£¥]*([ap]m)?"
_MONTHS = (*calendar.month_name[1:], *calendar.month_abbr[1:], "sept")
_DATE = rf"(?=.*\d)[\d\s./-]*({'|'.join(_MONTHS)})[\d\s.,/-]*"
_NOT_KEPT = re.compile(f"{_FORMULA}|{_NUMBER}|{_DATE}|true|false", re.I | re.S)


def plain(value: object) -> object:
    """The value as JSON data. Fields with `repr=False` are left out, and NaN and infinity become null."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, range):
        return f"{value[0]}..{value[-1]}"
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def suffix_of(path: File) -> str:
    """The file's extension, in lower case."""
    return Path(path).suffix.lower()


def write_records(path: File, data: object, rows: Iterable[Row]) -> None:
    """Write `rows` to a .csv file, or `data` to a .json or .jsonl file. In .jsonl, a list gets a line per item."""
    suffix = suffix_of(path)
    # without a byte order mark, Excel assumes a legacy code page
    encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
    with (
        blaming(path, "it cannot be written"),
        open(path, "w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        if suffix == ".csv":
            cells = [{column: _cell(value) for column, value in row.items()} for row in rows]
            writer = csv.DictWriter(file, dict.fromkeys(column for row in cells for column in row))
            writer.writeheader()
            writer.writerows(cells)
        elif suffix == ".json":
            print(json.dumps(plain(data), indent=2), file=file)
        else:
            file.writelines(f"{json.dumps(plain(item))}\n" for item in (data if isinstance(data, list) else [data]))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.7g}"
    return f"'{value}" if isinstance(value, str) and _NOT_KEPT.fullmatch(value) else value
