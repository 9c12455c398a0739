"""`apc run`."""

from pathlib import Path
from typing import Any

import click

from apc.array_files import archive_keys, write_arrays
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
    results = model.run(inputs)
    names = [spec.name for spec in model.outputs]
    keys = names
    if output is not None:
        keys = archive_keys(names)
        write_arrays(output, dict(zip(keys, results, strict=True)))
    for name, key, array in zip(names, keys, results, strict=True):
        note = "" if key == name else f", saved as {key}"
        show(f"{name}: {array.dtype} {list(array.shape)}{note}")
