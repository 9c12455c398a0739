"""Runs the frontend, the passes and the back end, as `xdsl-opt` would."""

import gc
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.weights import StoredAttr
from ap_passes.kernel.host import CONSTANTS, INTERFACE
from ap_passes.pipelines import CpuPipeline
from apc.backend.native import emit_object
from apc.frontend.importer import import_model
from apc.runtime.artifact import Artifact
from apc.runtime.errors import ModelError, UnsupportedError
from apc.runtime.processor import Processor


@contextmanager
def public_errors() -> Generator[None]:
    try:
        yield
    except InvalidProgram as error:
        raise ModelError(str(error)) from None
    except Unsupported as error:
        raise UnsupportedError(str(error)) from None


@contextmanager
def _rare_collections() -> Generator[None]:
    """IR is many small objects that stay alive, and scanning them takes a third of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 50)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.collect()


def build(
    source: Path | ModuleOp,
    processor: Processor,
    progress: Callable[[str, int, int], None] | None = None,
) -> Artifact:
    """A module is lowered in place."""
    passes = CpuPipeline(processor.name).passes()
    steps = ["import", *(step.name for step in passes), "emit"]

    def begin(step: str) -> None:
        if progress is not None:
            progress(step, steps.index(step), len(steps))

    with public_errors(), _rare_collections():
        begin("import")
        module = import_model(source) if isinstance(source, Path) else source
        for step in passes:
            begin(step.name)
            step.apply(Context(), module)
        begin("emit")
        interface = cast(StringAttr, module.attributes[INTERFACE]).data
        constants = cast(StoredAttr, module.attributes[CONSTANTS]).data.array
        return Artifact(interface, emit_object(module, processor), constants)
