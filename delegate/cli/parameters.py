"""The arguments that the commands share."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{text!r} is not a number, or one for each channel like 124,116,104") from None


def black_and_white(text: str) -> tuple[float, float]:
    """Parse LOW,HIGH: the pixel values of black and of white."""
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = 0
    if low == high or not math.isfinite(low - high):
        raise ValueError(f"{text!r} is not two different numbers like 0,255")
    return low, high


def _extent(text: str) -> int | range:
    least, dots, greatest = text.partition("..")
    return range(int(least), int(greatest) + 1) if dots else int(text)


def _shape(text: str) -> list[int | range] | tuple[str, list[int | range]]:
    name, _, extents = text.rpartition("=")
    try:
        shape = [_extent(part) for part in re.split("[,x×]", extents.strip("[](), "))]
    except ValueError:
        raise ValueError(f"{text!r} is not a shape like 1,224,224,3 or NAME=1,224,224,3") from None
    return (name, shape) if name else shape


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value


def _decorate(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    return functools.reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


def with_options(command: Command) -> Command:
    """Add the delegate's flags and `--json`. The command receives `options`, keywords for a tool, and `as_json`."""
    return _decorate(
        command, with_delegate_options, click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    )


def with_delegate_options(command: Command) -> Command:
    """Add the delegate's flags. The command receives them as `options`."""

    @functools.wraps(command)
    def gather(
        backend: list[str],
        threads: int | None,
        exclude_op: list[str],
        exclude_node: list[str],
        option: list[tuple[str, str]],
        **rest: Any,
    ) -> Any:
        from ..backend import Options

        settings = dict(option)
        lists = {"backends": backend, "exclude-ops": exclude_op, "exclude-nodes": exclude_node}
        for key, values in lists.items():
            if values:
                settings[key] = ",".join([*values, settings.get(key, "")])
        if threads is not None:
            settings["number-of-threads"] = str(threads)
        options = Options.parse(settings)
        return command(
            options={key: value for key, value in vars(options).items() if key != "backends" or value}, **rest
        )

    return _decorate(
        gather,
        click.option(
            "-b",
            "--backend",
            multiple=True,
            metavar="NAME",
            help="Backends to use, best first; repeat it or use commas.",
        ),
        click.option(
            "-t", "--threads", type=click.IntRange(1), metavar="N", help="CPU threads.  [default: 1, or the program's]"
        ),
        click.option("--exclude-op", multiple=True, metavar="[BACKEND:]OP", help="Keep an op type off a backend."),
        click.option("--exclude-node", multiple=True, metavar="[BACKEND:]NODE", help="A name, a number or a range."),
        click.option("--option", multiple=True, type=_setting, metavar="KEY=VALUE", help="Any delegate option."),
    )


def with_entry_point(command: Command) -> Command:
    """Add `--shape` and `--signature`. The command receives `shapes` and `signature`."""
    return _decorate(
        command,
        click.option(
            "--shape",
            "shapes",
            multiple=True,
            type=_shape,
            metavar="[NAME=]1,8,8,3",
            help="Resize an input. For compile, an extent can be a range, as in 1..16,8,8,3.",
        ),
        click.option("--signature", metavar="NAME", help="The entry point.  [default: the first]"),
    )


def or_compiled_file(command: Command) -> Command:
    """If MODEL is a compiled file, describe it instead of calling the command."""

    @functools.wraps(command)
    def choose(model: str, as_json: bool, **rest: Any) -> Any:
        from ..backend.cached_network import is_cached_network
        from ..tools import describe
        from . import output, views

        if not is_cached_network(model):
            return command(model=model, as_json=as_json, **rest)
        result = describe(model)
        return output.show(result, as_json, views.compiled_file(result))

    return choose


def with_job(command: Command) -> Command:
    """Add MODEL and the flags for its inputs. The command receives them as `job`."""

    @functools.wraps(command)
    def gather(model: str, more: list[str], inputs: list[str], **rest: Any) -> Any:
        from ..tools import prepare
        from .output import progress

        keys = ("shapes", "signature", "mean", "scale", "input_range", "sample_rate", "seed")
        job = prepare(model, [*inputs, *more], progress=progress, **{key: rest.pop(key) for key in keys})
        if more and len(inputs) > 1 and not job.batch:  # `-i a b -i c` would arrive in the order a, c, b
            raise click.UsageError(f"Got an unexpected argument {more[0]!r}; put --input before each file.")
        return command(job=job, **rest)

    return _decorate(
        gather,
        click.argument("model"),
        click.argument("more", nargs=-1, metavar="[FILE]..."),
        click.option(
            "-i",
            "--input",
            "inputs",
            multiple=True,
            metavar="[NAME=]FILE",
            help="An image, a sound, .npy or .npz; for run, also a folder. Inputs without a file are random.",
        ),
        with_entry_point,
        click.option("--mean", type=_numbers, metavar="M[,M,M]", help="An image becomes (pixel - mean) / scale."),
        click.option(
            "--scale",
            type=_numbers,
            metavar="S[,S,S]",
            help="See --mean.  [default: the model's own, or else the range -1 to 1]",
        ),
        click.option(
            "--input-range",
            type=black_and_white,
            metavar="LOW,HIGH",
            help="Black and white in an image of more than 8 bits.",
        ),
        click.option(
            "--sample-rate",
            type=click.IntRange(1),
            metavar="HZ",
            help="The rate that the model expects.  [default: its own, or 16000]",
        ),
        click.option("--seed", default=0, type=click.IntRange(0), metavar="N", help="The seed of random inputs."),
    )
