"""The `apc` command."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import apc
from apc import bench as measuring
from apc.array_files import output_file, read_array, write_arrays
from apc.runtime.memory import Array


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ap-dialects")
def commands() -> None:
    """Compile Paddle inference models to native code, and run them.

    MODEL is a model's folder, its prefix, its .json, .pdmodel or __model__ file, or an .mlir file.
    """


def read_dims(_: object, __: object, bindings: Sequence[str]) -> dict[str, list[str]]:
    sizes = split_bindings(bindings, "sizes such as x=batch,3,48,?")
    return {name: text.split(",") for name, text in sizes.items()}


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--disable", multiple=True, metavar="RULE", help="Switch off a rule."),
        click.option("--rules", multiple=True, metavar="FILE.py", help="Apply DRR rules of yours."),
        click.option("--keep", multiple=True, metavar="OP", help="Do not decompose an op."),
        click.option(
            "--dims",
            multiple=True,
            callback=read_dims,
            metavar="NAME=batch,3,48,?",
            help="Name, tie or fix an input's sizes.",
        ),
        click.option("--threads", type=int, help="Default: one for each core."),
        click.option("--target", default="cpu", help="Default: the best that this machine runs."),
        click.argument("model", type=click.Path(path_type=Path)),
    ):
        command = option(command)
    return command


def compile_with_progress(model: Path, **options: Any) -> apc.Model:
    """The display goes to a terminal only, and leaves nothing behind."""
    if not sys.stderr.isatty():
        return apc.compile(model, **options)
    from rich.console import Console
    from rich.progress import Progress

    display = Progress(console=Console(stderr=True), transient=True)
    task = display.add_task("")

    def report(step: str, done: int, total: int) -> None:
        display.update(task, description=f"Compiling: {step:20}", completed=done, total=total)
        display.start()

    try:
        return apc.compile(model, **options, progress=report)
    finally:
        if display.live.is_started:
            display.stop()


def split_bindings(bindings: Sequence[str], form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for binding in bindings:
        name, equals, value = binding.partition("=")
        if not equals:
            raise apc.InputError(f"expected {form}, not '{binding}'")
        if name in found:
            raise apc.InputError(f"the input '{name}' is given twice")
        found[name] = value
    return found


def read_inputs(bindings: Sequence[str]) -> dict[str, Array]:
    files = split_bindings(bindings, "NAME=FILE.npy")
    return {name: read_array(name, Path(file)) for name, file in files.items()}


def read_shapes(bindings: Sequence[str]) -> dict[str, tuple[int, ...]]:
    form, shapes = "a shape such as x=1,3,48,320", dict[str, tuple[int, ...]]()
    for name, text in split_bindings(bindings, form).items():
        sizes = [size.strip() for size in text.split(",")] if text else []
        if not all(size.isdecimal() and len(size) < 20 for size in sizes):
            raise apc.InputError(f"expected {form}, not '{name}={text}'")
        shapes[name] = tuple(map(int, sizes))
    return shapes


input_option = click.option(
    "-i", "--input", "inputs", multiple=True, metavar="NAME=FILE.npy", help="An input."
)


@commands.command()
@model_options
@input_option
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE.npz",
    help="Where to save the outputs.",
)
def run(model: Path, inputs: Sequence[str], output: Path | None, **options: Any) -> None:
    """Run a model once, and list its outputs."""
    feed = read_inputs(inputs)
    compiled = compile_with_progress(model, **options)
    results = dict(zip((spec.name for spec in compiled.outputs), compiled.run(feed), strict=True))
    if output is not None:
        write_arrays(output, results)
    for name, array in results.items():
        click.echo(f"{name}: {array.dtype} {list(array.shape)}")


@commands.command()
@model_options
def inspect(model: Path, **options: Any) -> None:
    """Show a model's inputs and outputs, the conditions on their sizes, and its kernels."""
    interface = compile_with_progress(model, **options).interface
    kinds = Counter(launch.kernel.rpartition("_")[0] for launch in interface.launches)
    sections: dict[str, Sequence[object]] = {
        "Inputs": interface.inputs,
        "Outputs": interface.outputs,
        "Conditions": [
            f"{condition}: for {condition.origin}" for condition in interface.conditions
        ],
        "Kernels": [f"{count} {kind}" for kind, count in kinds.most_common()],
    }
    for title, lines in sections.items():
        click.echo("\n  ".join([f"{title}:", *map(str, lines or ["none"])]))


@commands.command()
@model_options
@input_option
@click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=1,3,48,320", help="A made-up input."
)
@click.option("--runs", type=click.IntRange(min=1), help="Default: as many as fit in two seconds.")
@click.option("--profile", is_flag=True, help="List each kernel with its ops, time and rates.")
@click.option(
    "--trace", type=click.Path(path_type=Path), metavar="FILE.json", help="Save a Chrome trace."
)
def bench(
    model: Path,
    inputs: Sequence[str],
    shapes: Sequence[str],
    runs: int | None,
    profile: bool,
    trace: Path | None,
    **options: Any,
) -> None:
    """Measure a model's latency. An input of a fixed size needs neither a file nor a shape."""
    given, sizes = read_inputs(inputs), read_shapes(shapes)
    compiled = compile_with_progress(model, **options)
    feed = measuring.complete_feed(compiled, given, sizes)
    reports = [measuring.latency_report(compiled, feed, runs)]
    if profile or trace:
        kernels = measuring.profile(compiled, feed, runs)
        if profile:
            reports.insert(0, measuring.profile_report(kernels))
        if trace:
            with output_file(trace) as file:
                file.write(measuring.chrome_trace(kernels))
    click.echo("\n\n".join(reports))


def main() -> None:
    try:
        commands()
    except apc.Error as error:
        sys.exit(f"apc: error: {error}")
