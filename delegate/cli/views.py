"""Formats each tool's result for the terminal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ..runtime.drawing import HOST
from ..text import describe_reasons, shortened
from ..tools import Benchmark, Breakdown, CachedNetwork, CompiledFile, Explanation, Installation, Verification
from ..tools.commands.explanation import Declined
from ..tools.records import plain
from .output import Part, counted, duration, placement_line, size, table, text

_PARTITIONS, _GROUPS, _STEPS, _RANGES = 6, 7, 15, 4  # as many as fit on a screen
_NAMES, _NAMES_WIDTH = 2, 72


def explanation(result: Explanation, everything: bool, lacks_graphviz: bool) -> Iterator[Part]:
    """The view of `delegate explain` for a model."""
    partitions = result.partitions
    bytes_in, bytes_out = sum(each.bytes_in for each in partitions), sum(each.bytes_out for each in partitions)
    yield text(placement_line(result.placement), "bold")
    yield f"{counted(len(partitions), 'partition')}; {size(bytes_in)} go in and {size(bytes_out)} come out."
    if idle := sum(bool(node.backend) for node in result.nodes) - sum(len(each.nodes) for each in partitions):
        yield f"In no partition: {counted(idle, 'node')}, computed while loading or not reached by this run."
    shown = sorted(range(len(partitions)), key=lambda i: -len(partitions[i].nodes))[
        : None if everything else _PARTITIONS
    ]
    if partitions:
        yield ""
        rows = []
        for index in sorted(shown):
            each = partitions[index]
            numbers = _ranges([f"{each.subgraph}/{n}".removeprefix("0/") for n in each.nodes], everything)
            rows.append(
                (str(index), each.backend, str(len(each.nodes)), size(each.bytes_in), size(each.bytes_out), numbers)
            )
        yield table([">partition", "backend", ">nodes", ">in", ">out", "numbers"], rows)
        yield from _more(len(partitions) - len(shown), "smaller partition")
    yield from _declined(result.declined, everything)
    if lacks_graphviz:
        yield "Install Graphviz to get a picture as well."


def _declined(groups: Sequence[Declined], everything: bool) -> Iterator[Part]:
    if groups:
        yield ""
        listed = groups[: None if everything else _GROUPS]
        yield table(
            [">declined", "op", "runs on", "numbers", "why"],
            [
                (str(len(g.nodes)), g.op, g.backend or HOST, _ranges(g.nodes, everything), describe_reasons(g.reasons))
                for g in listed
            ],
        )
        yield from _more(len(groups) - len(listed), "smaller group")


def cached_network(result: CachedNetwork) -> Iterator[Part]:
    """The view of `delegate compile`."""
    yield text(f"Wrote {result.path}, {size(result.bytes)}", "bold")
    if result.target:
        yield from (f"Target: {target}" for target in result.target.split("; "))
    for shapes in result.shapes:
        yield "Inputs: " + ", ".join(f"{name} {_listed(shape)}" for name, shape in shapes.items())
    yield placement_line(result.placement)
    yield from _declined(result.declined, everything=True)
    yield from _needs(result)


def compiled_file(result: CompiledFile) -> Iterator[Part]:
    """The view of `delegate explain` for a compiled file."""
    origin = f"compiled from {result.model}" if result.model else "with no record of its model"
    signature = f", signature {result.signature}" if result.signature else ""
    yield text(f"{result.path}, {size(result.bytes)}, {origin}{signature}", "bold")
    yield from (f"Target: {target}" for target in result.targets)
    for shapes in result.shapes:
        yield "Shapes: " + ", ".join(f"{name} {_listed(shape)}" for name, shape in shapes.items())
    yield from (f"Input {name}: {kind}" for name, kind in result.inputs.items())
    yield from (f"Output {name}: {kind}" for name, kind in result.outputs.items())
    yield from (f"Option: {key}={value}" for key, value in result.options.items())
    yield from _needs(result)


def _needs(result: CachedNetwork | CompiledFile) -> Iterator[Part]:
    if result.needs_python:
        yield f"It needs Python and this package, since {result.needs_python}."
    elif result.needs_interpreter:
        yield f"It runs without Python, but needs an interpreter, since {result.needs_interpreter}."
    else:
        yield "It runs without Python, and without TFLite."


def verification(result: Verification) -> Iterator[Part]:
    """The view of `delegate verify`."""
    for each in result.backends:
        word, colour = ("matches", "green") if each.ok else ("does NOT match", "red")
        verdict = f"{word} {result.reference} over {counted(result.runs, 'run')}"
        if each.ok and each.backend not in each.placement:
            verdict, colour = "takes no node, so there is nothing to verify", "yellow"
        if each.failures:
            others = f" (and {counted(len(each.failures) - 1, 'other failure')})" if each.failures[1:] else ""
            verdict = f"FAILED: {each.failures[0]}{others}"
        yield text(f"{each.backend} {verdict}.", f"bold {colour}")
        yield f"  {placement_line(each.placement)}"
        yield f"  {counted(each.judged_alone, 'node')} judged one by one, on the reference's inputs."
        for accuracy, count in each.stated_accuracy.items():
            yield f"  Stated accuracy: {accuracy}, for {counted(count, 'node')}."
        if each.left_out:
            nodes = _names([f"node {node.number} ({node.op})" for node in each.left_out], everything=False)
            yield text(f"  Left out, as {each.backend} does not preserve NaN and infinity: {nodes}.", "yellow")
        for name, output in each.outputs.items():
            limit = "for information" if output.allowed == math.inf else f"{output.allowed:.2g} allowed"
            error = f"relative error {output.error:.2g}, {limit}" if output.error else "exact"
            within = "; within one quantisation step" if output.error > output.allowed else ""
            yield f"  Output {name}: {error}{f'; {output.mismatch}' if output.mismatch else within}"
        if first := each.first_divergence:
            node = first.node
            yield text(f"  First to diverge: node {node.number}, {node.op} {node.name!r}: {first.mismatch}", "bold")


def benchmark(result: Benchmark) -> Iterator[Part]:
    """The view of `delegate bench`."""
    yield table(
        [counted(result.threads, "thread"), ">median", ">p90", ">speed", ">runs", ">first load", ">load", ">memory"],
        [
            (
                each.name,
                *map(duration, (each.median_seconds, each.p90_seconds)),
                f"{each.speedup:.3g}×" if each.speedup else "-",
                str(each.runs),
                *map(duration, (each.first_load_seconds, each.load_seconds)),
                size(each.memory_bytes),
            )
            for each in result.measurements
        ],
    )
    yield ""
    yield from (text(verdict, "bold") for verdict in result.verdicts)


def breakdown(result: Breakdown, everything: bool) -> Iterator[Part]:
    """The view of `delegate profile`."""
    yield placement_line(result.placement)
    total = result.compute_seconds + result.transfer_seconds or 1
    for transfer, title in ((False, "kernel"), (True, "transfer")):
        steps = [step for step in result.steps if step.transfer == transfer]
        shown = steps if everything else sorted(steps, key=lambda step: -step.seconds)[:_STEPS]
        if steps:
            yield ""
            yield table(
                [">time", ">share", ">GMAC/s", "backend", title, "nodes"],
                [
                    (
                        duration(step.seconds),
                        f"{step.seconds / total:.1%}",
                        f"{step.gmacs_per_second:.1f}" if step.gmacs_per_second else "-",
                        step.backend,
                        step.label + (f" ×{step.calls}" if step.calls > 1 else ""),
                        _names(step.nodes or [f"(the partition from {step.partition})"], everything),
                    )
                    for step in shown
                ],
            )
            yield from _more(len(steps) - len(shown), "faster step")
    yield ""
    yield text(
        f"Medians of {counted(result.runs, 'run')}: kernels {duration(result.compute_seconds)}, "
        f"transfers {duration(result.transfer_seconds)}, "
        f"{'TFLite and ' if HOST in result.placement else ''}the overhead of timing {duration(result.other_seconds)}.",
        "bold",
    )


def installation(result: Installation) -> Iterator[Part]:
    """The view of `delegate backends`."""
    yield f"multidelegate {result.version}"
    for backend in result.backends:
        state, colour = ("available", "green") if backend.available else (f"unavailable: {backend.problem}", "red")
        yield text(f"{backend.name}: ", "bold") + text(state, colour)
        yield from (f"  {label}: {fact}" for label, fact in backend.details.items())
    yield f"Library: {result.library or result.library_problem}"
    yield f"Cache: {result.cache_folder} ({size(result.cache_bytes)}; --clear-cache empties it)"


def _more(hidden: int, noun: str) -> Iterator[Part]:
    if hidden:
        yield text(f"… and {counted(hidden, noun)}; --all shows everything.", "dim")


def _names(names: Sequence[str], everything: bool) -> str:
    if everything:
        return ", ".join(names)
    shown = names[:_NAMES]
    more = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
    return ", ".join(shortened(name, _NAMES_WIDTH // len(shown)) for name in shown) + more


def _ranges(numbers: Sequence[str], everything: bool) -> str:
    """Node numbers as `--exclude-node` takes them."""

    def run_of(item: tuple[int, str]) -> tuple[str, int]:
        subgraph, _, index = item[1].rpartition("/")
        return subgraph, int(index) - item[0]

    runs = [[number for _, number in run] for _, run in itertools.groupby(enumerate(numbers), run_of)]
    ranges = [run[0] if len(run) == 1 else f"{run[0]}-{run[-1].rpartition('/')[2]}" for run in runs]
    return ",".join(ranges if everything or len(ranges) <= _RANGES else [*ranges[:_RANGES], "…"])


def _listed(values: Sequence[object]) -> str:
    return f"[{', '.join(str(plain(value)) for value in values)}]"
