"""The pipelines, as lists of the registered passes."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ap_passes.cpu.schedule import ScheduleCpuPass
from ap_passes.decompose.decomposer import DecomposePass
from ap_passes.fuse.fuse_pass import FusePass
from ap_passes.indices.derive import DeriveIndicesPass
from ap_passes.layout.assign import AssignLayoutsPass
from ap_passes.lower.to_llvm import LowerToLlvmPass
from ap_passes.memory.plan import PlanMemoryPass
from ap_passes.shapes.inference import InferShapesPass
from ap_passes.simplify.linear import FoldAffinePass
from ap_passes.simplify.patterns import SimplifyPass
from ap_passes.simplify.widen import WidenBroadcastsPass


def to_primitives(target: str = "cpu") -> list[ModulePass]:
    return [InferShapesPass(), DecomposePass(target)]


@dataclass(frozen=True)
class CpuPipeline(ModulePass):
    """Every pass from `pd_op` to the `llvm` dialect."""

    name = "ap-cpu"
    processor: str = ScheduleCpuPass.processor

    def passes(self) -> list[ModulePass]:
        return [
            *to_primitives("cpu"),
            SimplifyPass(),
            AssignLayoutsPass(),
            FoldAffinePass(),
            WidenBroadcastsPass(),
            FusePass(),
            DeriveIndicesPass(),
            PlanMemoryPass(),
            ScheduleCpuPass(self.processor),
            LowerToLlvmPass(),
        ]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for step in self.passes():
            step.apply(ctx, op)
