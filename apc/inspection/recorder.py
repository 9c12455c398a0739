"""Watches a compile, to save the IR after each pass and to draw the fusions."""

import io
import shutil
import subprocess
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.printer import Printer

from ap_dialects import ap
from apc.array_files import output_file
from apc.inspection.drawing import graphviz
from apc.runtime.errors import Error, UnsupportedError
from apc.runtime.interface import Interface

_PICTURES = (".svg", ".pdf", ".png")


class Recorder:
    """What it can refuse, it refuses before the compile."""

    def __init__(self, graph: Path | None, dump: Path | None) -> None:
        self._graph, self._dump = graph, dump
        self._steps = 0
        self._fused: ModuleOp | None = None
        if graph is not None and graph.suffix not in (".dot", *_PICTURES):
            raise UnsupportedError(f"{graph} must end in .dot, {', '.join(_PICTURES)}")
        if graph is not None and graph.suffix in _PICTURES and not shutil.which("dot"):
            raise Error(f"drawing {graph} takes Graphviz's dot; install it, or ask for a .dot file")

    def observe(self, step: str, module: ModuleOp) -> None:
        if self._graph and not self._fused and any(type(op) is ap.FusionOp for op in module.walk()):
            self._fused = module.clone()
        if self._dump:
            self._save(self._dump, step, module)
        self._steps += 1

    def _save(self, folder: Path, step: str, module: ModuleOp) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {folder}: {error.strerror}") from None
        Printer(text := io.StringIO(), print_debuginfo=True).print_op(module)
        with output_file(folder / f"{self._steps:02}-{step}.mlir") as file:
            file.write(f"{text.getvalue()}\n".encode())

    def finish(self, interface: Interface) -> None:
        if self._graph is None:
            return
        if self._fused is None:
            raise UnsupportedError("there are no fusions to draw: this IR is scheduled already")
        picture = graphviz(self._fused, interface).encode()
        if self._graph.suffix in _PICTURES:
            command = ["dot", f"-T{self._graph.suffix[1:]}"]
            done = subprocess.run(command, input=picture, capture_output=True)
            if done.returncode:
                raise Error(f"dot failed: {done.stderr.decode(errors='replace').strip()}")
            picture = done.stdout
        with output_file(self._graph) as file:
            file.write(picture)
