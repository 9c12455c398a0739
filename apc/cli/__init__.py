"""The `apc` command, with a module for each subcommand."""

import gc
import sys
import warnings

import click

import apc
from apc.cli import bench, build, inspect, run, verify
from apc.cli.terminal import escape_what_cannot_be_encoded
from apc.tools.names import printable


@click.group(
    commands=[run.run, build.build, inspect.inspect, bench.bench, verify.verify],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(apc.__version__)
def commands() -> None:
    """Compile Paddle inference models to native code, and run them.

    MODEL is a model's folder, its prefix, its .json, .pdmodel or __model__ file, an .mlir file, or
    an .apc file from `apc build`.
    """


def _message(kind: str, text: object) -> str:
    return "\n".join(map(printable, f"apc: {kind}: {text}".split("\n")))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(_message("warning", message), err=True)


def main() -> None:
    escape_what_cannot_be_encoded()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            commands()
    except apc.Error as error:
        sys.exit(_message("error", error))
    finally:
        gc.freeze()  # or Python would scan all of the compiler as it exits
