"""The pipelines, as lists of the registered passes."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ap_dialects import host
from ap_dialects.errors import InvalidProgram
from ap_passes.cpu.schedule import ScheduleCpuPass
from ap_passes.decompose.decomposer import DecomposePass
from ap_passes.drr.sweeps import outside_rules
from ap_passes.fuse.scalars import LiftScalarsPass
from ap_passes.gpu.schedule import ScheduleGpuPass
from ap_passes.indices.derive import DeriveIndicesPass
from ap_passes.layout.assign import AssignLayoutsPass
from ap_passes.lower.to_llvm import LowerToLlvmPass
from ap_passes.memory.plan import PlanMemoryPass
from ap_passes.rule_passes import FusePass, RewritePass, RulePass
from ap_passes.shapes.inference import InferShapesPass
from ap_passes.simplify.linear import FoldAffinePass
from ap_passes.simplify.narrowing import HoistNarrowingPass
from ap_passes.simplify.patterns import SimplifyPass
from ap_passes.simplify.ties import KeepTiesPass
from ap_passes.simplify.widen import WidenBroadcastsPass


@dataclass(frozen=True)
class Pipeline(RulePass):
    IS_FOR_GPU: ClassVar[bool]

    dims: tuple[str, ...] = ()
    """As for `ap-infer-shapes`."""
    keep: tuple[str, ...] = ()
    """As for `ap-decompose`."""

    def passes(self) -> list[ModulePass]:
        raise NotImplementedError

    def _up_to_schedules(self, target: str, *own: ModulePass) -> list[ModulePass]:
        options = self.rules, self.disable, self.explain
        has_rewrites = not all(rule.fuses() for rule in outside_rules(self.rules).values())
        rewrites = [RewritePass(*options)] if has_rewrites else []
        lifting = [] if self.IS_FOR_GPU else [LiftScalarsPass()]  # only a CPU's kernels are cached
        return [
            InferShapesPass(self.dims),
            *rewrites,
            DecomposePass(target, self.keep),
            SimplifyPass(),
            *own,
            *rewrites,
            AssignLayoutsPass(),
            FoldAffinePass(),
            KeepTiesPass(),
            WidenBroadcastsPass(),
            FusePass(*options),
            *lifting,
            DeriveIndicesPass(),
            PlanMemoryPass(),
        ]

    def remaining(self, module: ModuleOp) -> list[ModulePass]:
        """The passes that a module still needs, wherever in the pipeline it comes from."""
        scheduled_for = host.target_of(module)
        if scheduled_for is None:
            return self.passes()
        if scheduled_for.is_gpu != self.IS_FOR_GPU:
            other = "GPU" if scheduled_for.is_gpu else "CPU"
            raise InvalidProgram(f"{self.name} cannot take kernels that are for a {other}")
        return self._after_schedules()

    def _after_schedules(self) -> list[ModulePass]:
        return []

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for step in self.remaining(op):
            step.apply(ctx, op)


@dataclass(frozen=True)
class CpuPipeline(Pipeline):
    """Every pass from `pd_op` to the `llvm` dialect."""

    name = "ap-cpu"
    IS_FOR_GPU = False
    processor: str = ScheduleCpuPass.processor
    """As for `ap-schedule-cpu`."""

    def passes(self) -> list[ModulePass]:
        schedule = ScheduleCpuPass(self.processor)
        return [*self._up_to_schedules("cpu"), schedule, *self._after_schedules()]

    def _after_schedules(self) -> list[ModulePass]:
        return [LowerToLlvmPass()]


@dataclass(frozen=True)
class GpuPipeline(Pipeline):
    """Every pass from `pd_op` to the `gpu` dialect, from which `ap-gpu-to-llvm` goes on."""

    name = "ap-gpu"
    IS_FOR_GPU = True
    precision: str = ScheduleGpuPass.precision
    """As for `ap-schedule-gpu`."""

    def passes(self) -> list[ModulePass]:
        return [
            *self._up_to_schedules("gpu", HoistNarrowingPass()),
            ScheduleGpuPass(self.precision),
        ]
