"""The pass that turns fusions into CPU kernels."""

from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Operation

from ap_dialects import ap, host
from ap_dialects.errors import Unsupported
from ap_dialects.target import CPUS, Target
from ap_passes.cpu.attention import attention
from ap_passes.cpu.convolution import convolution
from ap_passes.cpu.kernel import Site
from ap_passes.cpu.loops import elementwise
from ap_passes.cpu.matmul import matmul
from ap_passes.cpu.reduction import reduction
from ap_passes.cpu.scans import scan
from ap_passes.cpu.scatters import scatter
from ap_passes.cpu.search import search
from ap_passes.cpu.sorting import sort
from ap_passes.cpu.suppression import suppress
from ap_passes.cpu.windows import slide_window
from ap_passes.cpu.winograd import suits_winograd, winograd
from ap_passes.host.builder import HostBuilder
from ap_passes.host.launches import Binding
from ap_passes.host.program import SchedulePass
from ap_passes.kernel.canonical import CanonicalFusion
from ap_passes.kernel.requests import KernelSet, Launch, Split
from ap_passes.kernel.schedules import ScheduleTable

_TABLE = ScheduleTable(
    "cpu",
    built_in={
        None: [elementwise],
        ap.MatmulOp: [attention, matmul],
        ap.ConvOp: [slide_window, winograd, convolution],
        ap.WindowOp: [slide_window],
        ap.ReduceOp: [reduction],
        ap.SortOp: [sort],
        ap.ScanOp: [scan],
        ap.ScatterOp: [scatter],
        ap.SearchOp: [search],
        ap.SuppressOp: [suppress],
    },
    refusal="has no CPU schedule",
    weight_tests={ap.ConvOp: [suits_winograd]},
)


@dataclass(frozen=True)
class ScheduleCpuPass(SchedulePass):
    """Write each distinct fusion as loops on vectors, and `main` as the host program that launches
    those kernels."""

    name = "ap-schedule-cpu"
    processor: str = "x86-64-v3"
    """One of the targets of `apc.compile`, other than `cpu`."""

    @property
    def target(self) -> Target:
        if self.processor not in CPUS:
            raise Unsupported(f"the processor {self.processor} is not one of {', '.join(CPUS)}")
        return CPUS[self.processor]

    @property
    def table(self) -> ScheduleTable:
        return _TABLE

    def schedule(self, fusion: CanonicalFusion) -> KernelSet:
        return _TABLE.apply(fusion, partial(Site, target=self.target))

    def launch_op(self, k: HostBuilder, name: str, launch: Launch, binding: Binding) -> Operation:
        assert isinstance(launch.geometry, Split)
        operands = list(map(binding.argument, (*launch.geometry, *launch.arguments)))
        return host.LaunchOp.create(operands=operands, properties={"kernel": SymbolRefAttr(name)})

    def define(self, module: ModuleOp, kernels: dict[str, Launch]) -> None:
        for name, launch in kernels.items():
            launch.code.sym_name = StringAttr(name)
            module.body.block.add_op(launch.code)
