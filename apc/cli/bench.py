"""`apc bench`."""

from pathlib import Path
from typing import Any

import click

from apc.array_files import output_file
from apc.cli.options import (
    PATH,
    input_option,
    model_options,
    open_model,
    shape_option,
    threads_option,
)
from apc.cli.terminal import show
from apc.runtime.memory import Array
from apc.runtime.plan import Shape
from apc.tools import bench as measuring


@click.command()
@input_option
@shape_option
@click.option("--runs", type=click.IntRange(min=1), help="Default: as many as fit in two seconds.")
@click.option("--profile", is_flag=True, help="List each kernel with its ops, time and rates.")
@click.option("--trace", type=PATH, metavar="FILE.json", help="Save a Chrome trace.")
@threads_option
@model_options
def bench(
    inputs: dict[str, Array],
    shapes: dict[str, Shape],
    runs: int | None,
    profile: bool,
    trace: Path | None,
    **options: Any,
) -> None:
    """Measure a model's latency. An input of a fixed size needs neither a file nor a shape."""
    model = open_model(**options)
    feed = measuring.complete_feed(model, inputs, shapes)
    reports = [measuring.latency_report(model, feed, runs)]
    if profile or trace:
        kernels = measuring.profile(model, feed, runs)
        if profile:
            reports.insert(0, measuring.profile_report(kernels))
        if trace:
            with output_file(trace) as file:
                file.write(measuring.chrome_trace(kernels))
    show(*"\n\n".join(reports).split("\n"))
