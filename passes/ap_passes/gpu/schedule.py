"""The pass that turns fusions into GPU kernels."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.program import main_of
from ap_dialects.support.locations import origin
from ap_passes.cpu.kernel import SCHEDULES
from ap_passes.gpu.host import GpuHost
from ap_passes.gpu.kernel import TARGET, Site
from ap_passes.gpu.warps import PRECISIONS
from ap_passes.kernel.body import Body, needs_kernel

# The general schedules come first, since a later one is asked before an earlier one.
for _module in ("loops", "reduction", "matmul", "attention", "windows"):
    import_module(f"ap_passes.gpu.{_module}")


@dataclass(frozen=True)
class ScheduleGpuPass(ModulePass):
    """Write each fusion as `gpu.func` kernels, and `main` as their launches."""

    name = "ap-schedule-gpu"
    precision: str = "float32"
    """What the operands of float32 products and convolutions are rounded to, for the tensor cores:
    `tf32`, `float16` or `bfloat16`. Sums stay float32."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.precision not in PRECISIONS:
            raise Unsupported(
                f"the precision {self.precision} is not one of {', '.join(PRECISIONS)}"
            )
        steps = [s for s in main_of(op).body.ops if not isinstance(s, ap.ConstantOp | ReturnOp)]
        for step in (step for step in steps if not isinstance(step, ap.FusionOp)):
            raise _refusal(step, step)  # first, since other steps may be only for its sake
        host = GpuHost(op)
        for fusion in (step for step in steps if isinstance(step, ap.FusionOp)):
            if not needs_kernel(fusion):
                continue
            host.begin(fusion)
            site = Site(Body(fusion, host.memory, host.fail), self.precision, host)
            anchor = next(iter(fusion.anchors), None)
            found: list[Any] = SCHEDULES.candidates((anchor and type(anchor), TARGET))
            if all(schedule(site, anchor) is False for schedule in found):
                raise _refusal(fusion, anchor or fusion)
        host.finish()


def _refusal(step: Operation, cause: Operation) -> Unsupported:
    return Unsupported(f"{origin(step)}: {cause.name} has no GPU schedule; compile for a CPU")
