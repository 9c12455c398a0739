"""Watches a compile, to save the IR after each pass or to get the fused program."""

import io
from collections.abc import Callable
from itertools import count
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.printer import Printer

from ap_passes.rule_passes import FusePass
from apc.array_files import output_file
from apc.driver.api import Observer
from apc.runtime.errors import Error, UnsupportedError


def dump_into(folder: Path) -> Observer:
    numbers = count()

    def observe(step: str, module: ModuleOp) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {folder}: {error.strerror}") from None
        text = io.StringIO()
        Printer(text, print_debuginfo=True).print_op(module)
        with output_file(folder / f"{next(numbers):02}-{step}.mlir") as file:
            file.write(f"{text.getvalue()}\n".encode())

    return observe


class _Fused(Exception):
    def __init__(self, module: ModuleOp) -> None:
        self.module = module


def fused_module(compile: Callable[[Observer], object]) -> ModuleOp:
    """Stops the compile there, since most of its time comes after."""

    def observe(step: str, module: ModuleOp) -> None:
        if step == FusePass.name:
            raise _Fused(module)

    try:
        compile(observe)
    except _Fused as stop:
        return stop.module
    raise UnsupportedError("there are no fusions to draw: this IR is scheduled already")
