"""A module from whatever the API is given: a Paddle model, an `.mlir` file or a `ModuleOp`."""

import os
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.universe import Universe
from xdsl.utils.exceptions import ParseError, VerifyException

from ap_dialects.errors import InvalidProgram
from ap_dialects.support.locations import location_at
from apc.frontend.files.model_files import find_graph
from apc.frontend.importer import import_model


class _LocatingParser(Parser):
    """Ops in the generic form, and those of other dialects, remember their place too."""

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc) and not isinstance(op, ModuleOp):
            op.location = location_at(self, start)
        return op


def parse_module(text: str, name: str = "<text>") -> ModuleOp:
    """With every dialect that `xdsl-opt` has."""
    context = Context()
    for dialect, factory in Universe.get_multiverse().all_dialects.items():
        context.register_dialect(dialect, factory)
    try:
        return _LocatingParser(context, text, name).parse_module()
    except (ParseError, VerifyException) as error:
        raise InvalidProgram(str(error).strip()) from error


def load_module(source: str | os.PathLike[str] | ModuleOp) -> ModuleOp:
    """A `ModuleOp` is copied, since passes change it."""
    if isinstance(source, ModuleOp):
        return _verified(source.clone(), "the module")
    graph = find_graph(Path(source))
    if graph.suffix.lower() != ".mlir":
        return import_model(graph)
    text = graph.read_text("utf-8-sig", "replace")
    return _verified(parse_module(text, str(graph)), str(graph))


def _verified(module: ModuleOp, name: str) -> ModuleOp:
    try:
        module.verify()
    except VerifyException as error:
        raise InvalidProgram(f"{name} is not valid IR: {error}") from error
    return module
