"""The pass that turns fusions into CPU kernels."""

from dataclasses import dataclass
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.support.locations import origin
from ap_passes.cpu.control import Steps
from ap_passes.cpu.host import Host
from ap_passes.cpu.kernel import SCHEDULES, Site
from ap_passes.cpu.target import named_target
from ap_passes.kernel.body import Body, needs_kernel

# The general schedules come first, since a later one is asked before an earlier one.
for _module in """loops reduction matmul attention convolution winograd windows sorting scans
        scatters search suppression""".split():
    import_module(f"ap_passes.cpu.{_module}")


@dataclass(frozen=True)
class ScheduleCpuPass(ModulePass):
    """Write each fusion as loops on vectors, and `main` as the launches of those kernels."""

    name = "ap-schedule-cpu"
    processor: str = "x86-64-v3"
    """One of the targets of `apc.compile`, other than `cpu`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        host, target = Host(op), named_target(self.processor)

        def schedule(fusion: ap.FusionOp) -> None:
            if not needs_kernel(fusion):
                return
            host.begin(fusion)
            site = Site(Body(fusion, host.memory, host.fail), target, host)
            anchor = next(iter(fusion.anchors), None)
            found = SCHEDULES.candidates((anchor and type(anchor), "cpu"))
            if all(candidate(site, anchor) is False for candidate in found):
                raise Unsupported(f"{origin(fusion)} has no CPU schedule")

        Steps(host, schedule).block(host.main.body.block)
        host.finish()
