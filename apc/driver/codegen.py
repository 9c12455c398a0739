"""From planned fusions to a variant, with each piece of code from the cache or from any core."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ap_dialects.target import CPUS, Target
from ap_passes.cpu.schedule import ScheduleCpuPass
from ap_passes.kernel.canonical import CanonicalFusion
from ap_passes.kernel.requests import KernelSet, Launch
from ap_passes.lower.interface import interface_of, weights_of
from ap_passes.lower.plan import PLAN
from ap_passes.lower.run import task_name
from apc.backend.linker import link
from apc.backend.native import Unit, defined_functions, unit_of, units_of
from apc.backend.objects import ObjectCode
from apc.backend.ptx import emit_ptx
from apc.backend.targets import processor_of
from apc.driver import tasks
from apc.driver.code_cache import CodeCache
from apc.driver.tasks import BuildKernels, BuildSupport, CompileUnit, Task
from apc.driver.workers import Workers
from apc.runtime.cores import usable_cpus
from apc.runtime.image import Image
from apc.runtime.native import EXPORTS
from apc.runtime.variant import Variant
from apc.runtime.weights import Weights

Result = TypeVar("Result")

_GPU_HOSTS = (CPUS["x86-64"], CPUS["aarch64"])
"""A GPU's plan runs on whichever of these the machine has."""
_SECONDS_FOR_A_WORKER = 0.6
"""It takes about that long to start, and 150 MB."""
_MAX_WORKERS = 15


class Farm(Workers):
    """Does tasks, unless the cache has their results."""

    def __init__(self) -> None:
        super().__init__(tasks.__name__)
        self._cache = CodeCache()

    def expect(self, seconds: float) -> None:
        """Starts the workers that so much work is worth."""
        self.start(min(int(seconds / _SECONDS_FOR_A_WORKER), usable_cpus() - 1, _MAX_WORKERS))

    def results(self, wanted: Sequence[Task[Result]]) -> Iterator[Result]:
        """In order. A task's error is raised where its result would come."""
        keys = [task.key for task in wanted]
        cached = {key: self._cache.load(key) for key in keys}
        missing = {key: task for key, task in zip(keys, wanted, strict=True) if cached[key] is None}
        order = sorted(missing, key=lambda key: -missing[key].cost)
        self.expect(sum(task.cost for task in missing.values()))
        outcomes: dict[str, Callable[[], Any]] = dict(
            zip(order, self.run([missing[key] for key in order]), strict=True)
        )
        for key in keys:
            if cached[key] is None:
                cached[key] = outcomes[key]()
                self._cache.store(key, cached[key])
            yield cached[key]


@dataclass(frozen=True)
class ScheduleToObjects(ScheduleCpuPass):
    """`ap-schedule-cpu`, with each kernel taken on to machine code at once. The module only
    declares the kernels, and `objects` gets their code."""

    farm: Farm = field(kw_only=True)
    emitted_for: Target = field(kw_only=True)
    objects: list[ObjectCode] = field(default_factory=list[ObjectCode])

    def schedule_all(self, fusions: Sequence[CanonicalFusion]) -> Iterator[KernelSet]:
        """Another process would not know a schedule from outside, and nor does the cache."""
        builds = [BuildKernels(fusion, self.emitted_for) for fusion in fusions]
        shared = self.farm.results([b for b in builds if not b.fusion.has_outside_schedule])
        for build in builds:
            yield build() if build.fusion.has_outside_schedule else next(shared)

    def define(self, module: ModuleOp, kernels: dict[str, Launch]) -> None:
        for name, launch in kernels.items():
            module.body.block.add_op(FuncOp.external(name, launch.parameter_types, ()))
            self.objects.append(launch.code.named(task_name(name)))


def variant_of(
    module: ModuleOp, target: Target, farm: Farm, kernels: Sequence[ObjectCode] = ()
) -> Variant:
    """For a lowered module, and the code of the kernels that it only declares."""
    if target.is_gpu:
        ptx = emit_ptx(module)
        images = plan_images(module, farm)
    else:
        ptx = ""
        images = [_image(units_of(defined_functions(module), target), EXPORTS, farm, kernels)]
    weights = Weights.compute(weights_of(module))
    return Variant(processor_of(target), interface_of(module), weights, images, ptx)


def plan_images(module: ModuleOp, farm: Farm) -> list[Image]:
    """The host's part of a GPU's lowered module."""
    functions = defined_functions(module)
    return [_image({PLAN: unit_of(PLAN, functions, host)}, [PLAN], farm) for host in _GPU_HOSTS]


def _image(
    units: dict[str, Unit], exports: Sequence[str], farm: Farm, kernels: Sequence[ObjectCode] = ()
) -> Image:
    [architecture] = {unit.target.architecture for unit in units.values()}
    wanted: list[Task[Any]] = [BuildSupport(architecture), *map(CompileUnit, units.values())]
    support, *compiled = farm.results(wanted)
    named = [code.named(name) for name, code in zip(units, compiled, strict=True)]
    return link([*kernels, *named, *support], exports)
