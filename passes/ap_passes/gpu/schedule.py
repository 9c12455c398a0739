"""The pass that turns fusions into GPU kernels."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.program import origin
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import SCHEDULES
from ap_passes.gpu.host import GpuHost
from ap_passes.gpu.kernel import TARGET, Site
from ap_passes.gpu.warps import PRECISIONS
from ap_passes.kernel.body import Body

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
        host = GpuHost(op)
        for inner in host.main.body.ops:
            if isinstance(inner, ap.ConstantOp | ReturnOp):
                continue
            if not isinstance(inner, ap.FusionOp):
                raise Unsupported(f"{origin(inner)}: {inner.name} has no GPU schedule")
            if not all(isinstance(value.owner, ap.StoreOp) for value in inner.yielded):
                raise Unsupported(f"{origin(inner)} has no index programs: run ap-derive-indices")
            if all(0 in shape_of(result) for result in inner.results):
                continue
            host.begin(inner)
            site = Site(Body(inner, host.memory, host.fail), self.precision, host)
            anchor = next(iter(inner.anchors), None)
            found: list[Any] = SCHEDULES.candidates((anchor and type(anchor), TARGET))
            if all(schedule(site, anchor) is False for schedule in found):
                raise Unsupported(f"{origin(inner)}: {(anchor or inner).name} has no GPU schedule")
        host.finish()
