"""`apc run`."""

from pathlib import Path
from typing import Any

import click

from apc.array_files import write_arrays
from apc.cli.options import PATH, input_option, model_options, open_model, threads_option
from apc.cli.terminal import show
from apc.runtime.memory import Array


@click.command()
@input_option
@click.option("-o", "--output", type=PATH, metavar="FILE.npz", help="Where to save the outputs.")
@threads_option
@model_options
def run(inputs: dict[str, Array], output: Path | None, **options: Any) -> None:
    """Run a model once, and list its outputs."""
    model = open_model(**options)
    results = dict(zip((spec.name for spec in model.outputs), model.run(inputs), strict=True))
    if output is not None:
        write_arrays(output, results)
    show(*(f"{name}: {array.dtype} {list(array.shape)}" for name, array in results.items()))
