"""What the commands show."""

import sys
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

import click

from apc.driver.api import Progress
from apc.tools.names import printable

if TYPE_CHECKING:
    from rich import progress


def escape_what_cannot_be_encoded() -> None:
    """On Windows, output to a file or a pipe is in a code page, which lacks most characters."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


def show(*lines: object) -> None:
    for line in lines:
        click.echo(printable(str(line)))


@contextmanager
def progress_bar() -> Generator[Progress | None]:
    """It appears on a terminal only, once there is something to report, and leaves nothing."""
    if not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as stack:

        @cache
        def bar() -> "tuple[progress.Progress, progress.TaskID]":
            from rich import console, progress  # slower to import than a cached model to load

            display = progress.Progress(console=console.Console(stderr=True), transient=True)
            stack.callback(display.stop)
            return display, display.add_task("")

        def report(step: str, done: int, total: int) -> None:
            display, task = bar()
            display.update(task, description=f"Compiling: {step:20}", completed=done, total=total)
            display.start()

        yield report
