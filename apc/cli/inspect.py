"""`apc inspect`."""

import json
from pathlib import Path
from typing import Any

import click

import apc
from apc.cli.options import PATH, is_compiled, model_options, open_artifact, threads_option
from apc.cli.terminal import show
from apc.inspection import summary


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every launch.")
@click.option(
    "--graph", type=PATH, metavar="FILE.svg", help="Draw the fusions, as .dot, .svg, .pdf or .png."
)
@click.option("--dump", type=PATH, metavar="FOLDER", help="Save the IR after each pass.")
@threads_option
@model_options
def inspect(
    as_json: bool, graph: Path | None, dump: Path | None, threads: int | None, **options: Any
) -> None:
    """Show a model's inputs and outputs, the conditions on their sizes, its ops and its kernels."""
    if graph is None and dump is None:
        artifact = open_artifact(**options)
    elif is_compiled(options["model"]):
        raise apc.UnsupportedError("an .apc file holds no IR: give --graph and --dump its source")
    else:
        from apc.inspection.recorder import Recorder  # it imports xDSL

        recorder = Recorder(graph, dump)
        artifact = open_artifact(**options, observe=recorder.observe)
        recorder.finish(artifact.signature)
    if as_json:
        click.echo(json.dumps(summary.as_json(artifact), indent=2))
    else:
        show(*summary.as_lines(artifact))
