"""The pass that turns fusions into CPU kernels."""

from dataclasses import dataclass
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.program import origin
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import SCHEDULES, Site
from ap_passes.cpu.target import named_target
from ap_passes.kernel.body import Body
from ap_passes.kernel.host import Host

# The general schedules come first, since a later one is asked before an earlier one.
for _module in """loops reduction matmul attention convolution winograd windows sorting scans
        scatters""".split():
    import_module(f"ap_passes.cpu.{_module}")


@dataclass(frozen=True)
class ScheduleCpuPass(ModulePass):
    """Write each fusion as loops on vectors, and `main` as the launches of those kernels."""

    name = "ap-schedule-cpu"
    processor: str = "x86-64-v3"
    """One of the targets of `apc.compile`, other than `cpu`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        host, target = Host(op), named_target(self.processor)
        for inner in host.main.body.ops:
            if isinstance(inner, ap.ConstantOp | ReturnOp):
                continue
            if not isinstance(inner, ap.FusionOp):
                raise Unsupported(f"{origin(inner)} is not in a fusion, so it has no kernel")
            if not all(isinstance(value.owner, ap.StoreOp) for value in inner.yielded):
                raise Unsupported(f"{origin(inner)} has no index programs: run ap-derive-indices")
            if all(0 in shape_of(result) for result in inner.results):
                continue
            host.begin(inner)
            site, anchor = (
                Site(Body(inner, host.memory, host.fail), target, host),
                next(iter(inner.anchors), None),
            )
            found = SCHEDULES.candidates((anchor and type(anchor), "cpu"))
            if all(schedule(site, anchor) is False for schedule in found):
                raise Unsupported(f"{origin(inner)} has no CPU schedule")
        host.finish()
