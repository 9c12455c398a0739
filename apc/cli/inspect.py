"""`apc inspect`."""

import json
from pathlib import Path
from typing import Any

import click

import apc
from apc.artifact import Artifact
from apc.cli.options import PATH, is_compiled, model_options, open_artifact, threads_option
from apc.cli.terminal import show
from apc.tools import pictures, summary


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
    """Show a model's signature, conditions, ops and kernels."""
    artifact = _look_inside(graph, dump, **options) if graph or dump else open_artifact(**options)
    if as_json:
        click.echo(json.dumps(summary.as_json(artifact), indent=2))
    else:
        show(*summary.as_lines(artifact))


def _look_inside(graph: Path | None, dump: Path | None, model: Path, **options: Any) -> Artifact:
    if is_compiled(model):
        raise apc.UnsupportedError("an .apc file holds no IR: give --graph and --dump its source")
    if graph:
        pictures.check_drawable(graph)
    from apc.tools import drawing, observers  # they import xDSL

    artifact = open_artifact(model, **options, observe=dump and observers.dump_into(dump))
    if graph:
        fused = observers.fused_module(lambda seen: open_artifact(model, **options, observe=seen))
        pictures.save_drawing(drawing.graphviz(fused, artifact.preferred.signature), graph)
    return artifact
