"""Runs the frontend, the passes and the back end, as `xdsl-opt` would."""

import gc
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.weights import FileAttr, StoredAttr
from ap_passes.kernel.host import CONSTANTS, INTERFACE
from ap_passes.lower.gpu_to_llvm import GpuToLlvmPass
from ap_passes.pipelines import CpuPipeline, GpuPipeline
from apc.artifact import Artifact
from apc.backend.native import emit_image
from apc.backend.ptx import emit_ptx
from apc.backend.targets import CUDA, Target
from apc.driver.stamps import file_stamps
from apc.frontend.files.model_files import files_of
from apc.modules import load_module
from apc.runtime.errors import ModelError, UnsupportedError
from apc.runtime.variant import Variant
from apc.runtime.weights import Weights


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
    processor: Target,
    progress: Callable[[str, int, int], None] | None = None,
    observe: Callable[[str, ModuleOp], None] | None = None,
    **options: Any,
) -> Artifact:
    """`options` are those of the pipeline."""
    report, show = progress or _ignore, observe or _ignore

    def run() -> Artifact:
        if processor == CUDA:
            pipeline, lowering = GpuPipeline(**options), [GpuToLlvmPass()]
        else:
            pipeline, lowering = CpuPipeline(processor=processor.name, **options), []
        steps = len(pipeline.passes()) + len(lowering)  # this runs the rule files, mappers and all
        report("import", 0, steps + 2)
        stamps = file_stamps(files_of(source) if isinstance(source, Path) else [])
        module = load_module(source)
        stamps = file_stamps(_weight_files(module)) | stamps
        show("import", module)
        passes = [*pipeline.remaining(module), *lowering]
        for done, step in enumerate(passes, 1):
            report(step.name, done, len(passes) + 2)
            step.apply(Context(), module)
            show(step.name, module)
        for file, stamp in file_stamps(stamps).items():
            if stamp != stamps[file]:  # passes read each weight when they need it
                raise ModelError(f"{file} changed while it was being compiled; compile it again")
        report("emit", len(passes) + 1, len(passes) + 2)
        interface = cast(StringAttr, module.attributes[INTERFACE]).data
        constants = cast(StoredAttr, module.attributes[CONSTANTS]).data.array
        weights = Weights.pack([constants])
        if processor == CUDA:
            return Artifact(
                [Variant(processor.processor, interface, weights, ptx=emit_ptx(module))]
            )
        image = emit_image(module, processor)
        return Artifact([Variant(processor.processor, interface, weights, [image])])

    with public_errors(), rare_collections():
        return run()  # so that the IR, and the weights that it holds, are garbage by the end


def _weight_files(module: ModuleOp) -> set[Path]:
    attributes = (value for op in module.walk() for value in op.properties.values())
    paths = {value.path.data for value in attributes if isinstance(value, FileAttr)}
    return set(map(Path, paths))


def _ignore(*_: object) -> None:
    pass
