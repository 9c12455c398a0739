"""Runs the frontend, the passes and the back end, as `xdsl-opt` would."""

import gc
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.weights import StoredAttr
from ap_passes.kernel.host import CONSTANTS, INTERFACE
from ap_passes.pipelines import CpuPipeline
from apc.backend.native import emit_object
from apc.modules import load_module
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
def rare_collections() -> Generator[None]:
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
    observe: Callable[[str, ModuleOp], None] | None = None,
    **options: Any,
) -> Artifact:
    """`options` are those of the pipeline."""
    report, show = progress or _ignore, observe or _ignore

    def run() -> Artifact:
        pipeline = CpuPipeline(processor=processor.name, **options)
        report("import", 0, len(pipeline.passes()) + 2)  # this runs the rule files, mappers and all
        show("import", module := load_module(source))
        passes = pipeline.remaining(module)
        for done, step in enumerate(passes, 1):
            report(step.name, done, len(passes) + 2)
            step.apply(Context(), module)
            show(step.name, module)
        report("emit", len(passes) + 1, len(passes) + 2)
        interface = cast(StringAttr, module.attributes[INTERFACE]).data
        constants = cast(StoredAttr, module.attributes[CONSTANTS]).data.array
        return Artifact(processor, interface, emit_object(module, processor), constants)

    with public_errors(), rare_collections():
        return run()  # so that the IR, and the weights that it holds, are garbage by the end


def _ignore(*_: object) -> None:
    pass
