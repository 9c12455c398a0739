"""`apc verify`."""

import sys
from pathlib import Path
from typing import Any

import click

import apc
from apc.cli.options import (
    given,
    input_option,
    is_compiled,
    model_options,
    shape_option,
    threads_option,
)
from apc.cli.terminal import progress_bar, show
from apc.runtime.memory import Array


@click.command()
@input_option
@shape_option
@click.option(
    "--against",
    type=click.Choice(["paddle", "interpreter"]),
    help="Default: Paddle, if it is installed.",
)
@click.option(
    "--tolerance", type=float, help="The largest relative L2 error. Default: 1e-4 for float32."
)
@threads_option
@model_options
def verify(model: Path, inputs: dict[str, Array], **options: Any) -> None:
    """Compare with Paddle or the interpreter. If they differ, name the first op that does."""
    if is_compiled(model):
        raise apc.UnsupportedError("an .apc file holds nothing to compare with: verify its source")
    from apc.verify import verify as compare  # it imports xDSL

    with progress_bar() as progress:
        report = compare(model, inputs, **given(options), progress=progress)
    show(*str(report).split("\n"))
    sys.exit(0 if report.agrees else 1)
