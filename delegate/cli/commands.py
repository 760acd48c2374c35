"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import click

from ..text import printable
from .parameters import (
    black_and_white,
    or_compiled_file,
    with_delegate_options,
    with_entry_point,
    with_job,
    with_options,
)

if TYPE_CHECKING:
    from ..tools import Job

MISMATCH, BAD_INPUT = 1, 2
_KINDS = ("classes", "boxes", "mask", "points", "image", "sound", "tensors")
Settings = dict[str, Any]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="multidelegate")
def commands() -> None:
    """Run, explain, verify, time, profile and compile a model under multidelegate, or run a whole program."""


@commands.command()
@with_options
@with_job
@click.option("-l", "--labels", metavar="FILE", help="Class names, one per line.  [default: the model's own]")
@click.option("--top", default=5, type=click.IntRange(0), metavar="N", show_default=True, help="Classes to show.")
@click.option("--kind", type=click.Choice(_KINDS), help="How to read the outputs.  [default: guessed]")
@click.option("--threshold", default=0.3, metavar="X", show_default=True, help="Minimum score of a box or a point.")
@click.option("--output-range", type=black_and_white, metavar="LOW,HIGH", help="Black and white in an output image.")
@click.option(
    "-o",
    "--output",
    "saved",
    metavar="FILE",
    help="Save a picture, a .wav, .csv, .json, .jsonl, .npz or .npy. In a batch, {} stands for each file's name.",
)
def run(job: Job, options: Settings, as_json: bool, saved: str | None, **choices: Any) -> int:
    """Run MODEL on a file or a folder, and show what it answers."""
    from .. import tools
    from ..tools.commands.batch import is_batch
    from . import answers, output

    if not is_batch(job, saved):
        result = tools.run(job, output=saved, **choices, **options)
        output.show(result, as_json, answers.inference(result, job.model.signatures, choices["threshold"]), [saved])
        return 0
    entries = tools.run_batch(job, output=saved, **choices, **options)
    with contextlib.closing(output.tracked(entries, len(job.batch.files) if job.batch else 1)) as tracked:
        failures = answers.batch(tracked, as_json, is_saved=bool(saved))
    if saved and not as_json:
        print(printable(f"Wrote {saved}"))
    return BAD_INPUT if failures else 0


@commands.command()
@with_options
@or_compiled_file
@with_job
@click.option("--graph", metavar="FILE", help="Draw the placement: .dot, and .svg if Graphviz is installed.")
@click.option("--all", "everything", is_flag=True, help="Do not shorten the tables.")
def explain(job: Job, options: Settings, as_json: bool, graph: str | None, everything: bool) -> None:
    """Show which nodes of MODEL run where, and why; or describe a file that compile wrote."""
    from .. import tools
    from . import output, views

    result = tools.explain(job, **options)
    with job.progress("Drawing"):
        files = result.draw(graph) if graph else []
    output.show(result, as_json, views.explanation(result, everything, lacks_graphviz=len(files) == 1), files)


@commands.command()
@with_options
@with_job
@click.option("--runs", type=click.IntRange(1), metavar="N", help="Runs to compare.  [default: 3; 1 if large]")
@click.option("--tolerance", type=click.FloatRange(0), metavar="X", help="The relative L2 error to allow anywhere.")
def verify(job: Job, options: Settings, as_json: bool, runs: int | None, tolerance: float | None) -> int:
    """Check MODEL against TFLite, and name the first wrong node."""
    from .. import tools
    from . import output, views

    result = tools.verify(job, runs=runs, tolerance=tolerance, **options)
    output.show(result, as_json, views.verification(result))
    return 0 if result.ok else MISMATCH


@commands.command()
@with_options
@with_job
@click.option("--seconds", default=1.0, type=click.FloatRange(0), metavar="S", help="Time per backend.  [default: 1]")
def bench(job: Job, options: Settings, as_json: bool, seconds: float) -> None:
    """Time MODEL on each backend (by default, all but CpuRef) beside XNNPACK, or ONNX Runtime."""
    from .. import tools
    from . import output, views

    result = tools.bench(job, seconds=seconds, **options)
    output.show(result, as_json, views.benchmark(result))


@commands.command()
@with_options
@with_job
@click.option("--runs", default=20, type=click.IntRange(1), metavar="N", show_default=True, help="Runs to time.")
@click.option("--trace", metavar="FILE", help="Write a trace for Perfetto.")
@click.option("--all", "everything", is_flag=True, help="Show all steps in order, not just the slowest.")
def profile(job: Job, options: Settings, as_json: bool, runs: int, trace: str | None, everything: bool) -> None:
    """Show where the time of MODEL goes, step by step."""
    from .. import tools
    from . import output, views

    result = tools.profile(job, runs=runs, **options)
    if trace:
        result.save_trace(trace)
    output.show(result, as_json, views.breakdown(result, everything), [trace])


@commands.command("compile")
@with_options
@click.argument("model")
@with_entry_point
@click.option("-o", "--output", "path", required=True, metavar="FILE", help="The cached network to write.")
@click.option(
    "--target", multiple=True, metavar="NAMES", help="CPUs, such as avx2 or neon,neon-dot.  [default: this one]"
)
def compile_model(model: str, options: Settings, as_json: bool, path: str, **choices: Any) -> None:
    """Compile MODEL to a file that runs without Python."""
    from .. import tools
    from . import output, views

    result = tools.compile(model, path, progress=output.progress, **choices, **options)
    output.show(result, as_json, views.cached_network(result))


@commands.command("exec", context_settings={"allow_interspersed_args": False})
@with_delegate_options
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as for python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1)
def execute_program(options: Settings, is_module: bool, program: str, arguments: tuple[str, ...]) -> int:
    """Run a Python PROGRAM, with the delegate in each model that it opens."""
    from ..injection.program import command_line, run

    run([*command_line(program, is_module), *arguments], options)


@commands.command()
@with_options
@click.option("--clear-cache", is_flag=True, help="Delete all compiled code.")
def backends(options: Settings, as_json: bool, clear_cache: bool) -> None:
    """Show which backends work on this machine, and how to fix the others."""
    from .. import tools
    from . import output, views

    result = tools.backends(clear_cache=clear_cache, **options)
    output.show(result, as_json, views.installation(result))
