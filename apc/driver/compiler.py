"""Runs the frontend, the passes and the back end, as `xdsl-opt` would."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.target import Target
from ap_dialects.weights import FileAttr
from ap_passes.cpu.schedule import ScheduleCpuPass
from ap_passes.lower.gpu_to_llvm import GpuToLlvmPass
from ap_passes.pipelines import CpuPipeline, GpuPipeline, Pipeline
from apc.artifact import Artifact
from apc.driver.codegen import Farm, ScheduleToObjects, variant_of
from apc.driver.stamps import file_stamps
from apc.frontend.files.model_files import files_of
from apc.modules import load_module
from apc.runtime.errors import ModelError, UnsupportedError
from apc.runtime.variant import Variant

_SECONDS_FOR_AN_OP = 0.01
"""A guess at the code generation that an op of an imported model leads to."""


@contextmanager
def public_errors() -> Generator[None]:
    try:
        yield
    except InvalidProgram as error:
        raise ModelError(str(error)) from None
    except Unsupported as error:
        raise UnsupportedError(str(error)) from None


def build(
    source: Path | ModuleOp,
    targets: Sequence[Target],
    progress: Callable[[str, int, int], None] | None = None,
    observe: Callable[[str, ModuleOp], None] | None = None,
    precision: str = "float32",
    **options: Any,
) -> Artifact:
    """`options` are those of the pipelines."""
    with public_errors(), Farm() as farm:
        pipelines = {
            target: GpuPipeline(precision=precision, **options)
            if target.is_gpu
            else CpuPipeline(processor=target.name, **options)
            for target in targets
        }
        return Artifact(_Build(farm, progress, observe).run(source, pipelines))


class _Build:
    def __init__(
        self,
        farm: Farm,
        progress: Callable[[str, int, int], None] | None,
        observe: Callable[[str, ModuleOp], None] | None,
    ) -> None:
        self._farm = farm
        self._progress = progress
        self._observe = observe
        self._done = 0
        self._steps = 0

    def run(self, source: Path | ModuleOp, pipelines: Mapping[Target, Pipeline]) -> list[Variant]:
        # Listing the passes runs the rule files, whose mappers the import may need.
        self._steps = 1 + sum(len(_passes(pipeline)) + 1 for pipeline in pipelines.values())
        self._announce("import")
        stamps = file_stamps(files_of(source) if isinstance(source, Path) else [])
        module = load_module(source)
        stamps = file_stamps(_weight_files(module)) | stamps
        self._show("import", module)
        if not all(target.is_gpu for target in pipelines):
            self._farm.expect(sum(1 for _ in module.walk()) * _SECONDS_FOR_AN_OP)
        passes = {target: _passes(pipeline, module) for target, pipeline in pipelines.items()}
        self._steps = 1 + sum(len(steps) + 1 for steps in passes.values())
        variants = self._finish(module, passes)
        for file, stamp in file_stamps(stamps).items():
            if stamp != stamps[file]:  # passes read each weight when they need it
                raise ModelError(f"{file} changed while it was being compiled; compile it again")
        return variants

    def _finish(self, module: ModuleOp, passes: dict[Target, list[ModulePass]]) -> list[Variant]:
        """Targets share a module for as long as their passes are the same."""
        while len(passes) > 1:
            groups: dict[ModulePass | Target, dict[Target, list[ModulePass]]] = {}
            for target, steps in passes.items():
                groups.setdefault(steps[0] if steps else target, {})[target] = steps
            if len(groups) > 1:
                return [v for group in groups.values() for v in self._finish(module.clone(), group)]
            [step] = groups
            assert isinstance(step, ModulePass)
            self._apply(step, module)
            self._done += len(passes) - 1
            passes = {target: steps[1:] for target, steps in passes.items()}
        [(target, steps)] = passes.items()
        return [self._variant(module, target, steps)]

    def _variant(self, module: ModuleOp, target: Target, steps: list[ModulePass]) -> Variant:
        to_objects = ScheduleToObjects(target.name, farm=self._farm, emitted_for=target)
        for step in steps:
            # An observer is shown the kernels' IR, which the short cut never puts in the module.
            is_short_cut = isinstance(step, ScheduleCpuPass) and self._observe is None
            self._apply(to_objects if is_short_cut else step, module)
        self._announce("emit")
        return variant_of(module, target, self._farm, to_objects.objects)

    def _apply(self, step: ModulePass, module: ModuleOp) -> None:
        self._announce(step.name)
        step.apply(Context(), module)
        self._show(step.name, module)

    def _announce(self, name: str) -> None:
        if self._progress is not None:
            self._progress(name, self._done, self._steps)
        self._done += 1

    def _show(self, name: str, module: ModuleOp) -> None:
        if self._observe is not None:
            self._observe(name, module)


def _passes(pipeline: Pipeline, module: ModuleOp | None = None) -> list[ModulePass]:
    passes = pipeline.passes() if module is None else pipeline.remaining(module)
    return [*passes, GpuToLlvmPass()] if isinstance(pipeline, GpuPipeline) else passes


def _weight_files(module: ModuleOp) -> set[Path]:
    attributes = (value for op in module.walk() for value in op.properties.values())
    paths = {value.path.data for value in attributes if isinstance(value, FileAttr)}
    return set(map(Path, paths))
