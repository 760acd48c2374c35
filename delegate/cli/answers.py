"""Formats the results of `delegate run` for the terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Sequence

from ..text import printable
from ..tools import Entry, Inference
from ..tools.commands.inference import Output
from ..tools.readings.boxes import Boxes
from ..tools.readings.classes import Class
from .output import Part, counted, placement_line, table, text

_IN_A_LINE = 3


def inference(result: Inference, signatures: Sequence[str], threshold: float) -> Iterator[Part]:
    """The lines and tables that show one run."""
    if len(signatures) > 1:
        yield f"Signature {result.signature}, of {', '.join(signatures)}"
    yield from _preparation(result)
    if result.windows:
        rows = [(_clock(each.start), _clock(each.end), _ranking(each.top)) for each in result.windows]
        yield table([">from", ">to", "classes"], rows)
    for output in result.outputs:
        whole = ", averaged over the windows" if result.windows and output.top else ""
        yield text(f"Output {output.name}: {_described(output)}{whole}", "bold")
        if output.top:
            yield table([">", ">", ""], [(f"{x.index:6}", f"{x.score:.4f}", x.label or "") for x in output.top])
    yield from _findings(result, threshold)
    yield from result.assumptions


def _preparation(result: Inference) -> list[str]:
    return [*(f"Input {name}: {note}" for name, note in result.inputs.items()), placement_line(result.placement)]


def _findings(result: Inference, threshold: float) -> Iterator[Part]:
    if result.boxes:
        yield table(
            [">class", "label", ">score", ">left", ">top", ">right", ">bottom"],
            [
                (str(x.index), x.label or "", f"{x.score:.4f}", *map(_place, (x.left, x.top, x.right, x.bottom)))
                for x in result.boxes
            ],
        )
    elif result.segments:
        rows = [(str(x.index), x.label or "", f"{x.share:.1%}", x.colour) for x in result.segments]
        yield table([">class", "label", ">share", "colour"], rows)
    elif result.points:
        yield table(
            [">pose", ">point", "label", ">score", ">x", ">y"],
            [
                (str(x.pose), str(x.index), x.label or "", f"{x.score:.4f}", _place(x.x), _place(x.y))
                for x in result.points
            ],
        )
    elif result.kind in ("boxes", "points"):
        best = f", and the best has {result.reading.best_score:.2g}" if isinstance(result.reading, Boxes) else ""
        yield f"Nothing was found with a score of {threshold:g} or more{best}; see --threshold."


def batch(entries: Iterable[Entry], as_json: bool, is_saved: bool) -> int:
    """Print a line for each file as it finishes, unless `is_saved`, and then a summary. Returns how many failed.

    The summary shows how the first file was prepared, since the assumptions about the model hold for all of them.
    """
    total = failed = judged = correct = 0
    notes: dict[str, None] = {}
    for entry in entries:
        total, failed = total + 1, failed + (entry.result is None)
        judged, correct = judged + (entry.correct is not None), correct + bool(entry.correct)
        if as_json:
            print(json.dumps(entry.record()), flush=True)
        if entry.result is None:
            print(printable(f"error: {entry.file}: {entry.error}"), file=sys.stderr)
            continue
        notes.update(dict.fromkeys([*([] if notes else _preparation(entry.result)), *entry.result.assumptions]))
        if not as_json and not is_saved:
            print(printable(f"{entry.file}: {_gist(entry.result)}"), flush=True)
    summary = [*notes, f"{counted(total, 'file')}: {total - failed} ran, {failed} failed."]
    if judged:
        summary.append(f"Accuracy: {correct / judged:.1%} ({correct} of {judged}).")
    print(*map(printable, summary), sep="\n", file=sys.stderr if as_json else sys.stdout)
    return failed


def _gist(result: Inference) -> str:
    if result.kind == "boxes":
        return ", ".join(f"{x.label or x.index} {x.score:.2f}" for x in result.boxes) or "nothing"
    if result.kind == "mask":
        return ", ".join(f"{x.label or x.index} {x.share:.1%}" for x in result.segments[:_IN_A_LINE])
    if result.kind == "points":
        return counted(len({x.pose for x in result.points}), "pose")
    shapes = "; ".join(f"{x.name} {_described(x)}" for x in result.outputs)
    return next((_ranking(x.top) for x in result.outputs if x.top), shapes)


def _described(output: Output) -> str:
    span = "" if output.minimum is None else f", from {output.minimum:.4g} to {output.maximum:.4g}"
    return f"{output.dtype}{list(output.shape)}{span}"


def _ranking(top: Sequence[Class]) -> str:
    return "; ".join(f"{each.label or each.index} {each.score:.2f}" for each in top[:_IN_A_LINE])


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes}:{hundredths / 100:05.2f}"


def _place(value: float) -> str:
    """Format a coordinate. It is in pixels, or a fraction if there is no picture."""
    return f"{value:.0f}" if abs(value) > 1 or value % 1 == 0 else f"{value:.3f}"
