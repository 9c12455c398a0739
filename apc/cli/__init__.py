"""The `apc` command, with a module for each subcommand."""

import sys

import click

import apc
from apc.cli import bench, build, inspect, run, verify
from apc.names import printable


@click.group(
    commands=[run.run, build.build, inspect.inspect, bench.bench, verify.verify],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ap-dialects")
def commands() -> None:
    """Compile Paddle inference models to native code, and run them.

    MODEL is a model's folder, its prefix, its .json, .pdmodel or __model__ file, an .mlir file, or
    an .apc file from `apc build`.
    """


def main() -> None:
    try:
        commands()
    except apc.Error as error:
        sys.exit("\n".join(map(printable, f"apc: error: {error}".split("\n"))))
