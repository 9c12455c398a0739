"""The pass that turns fusions into GPU kernels."""

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import gpu, memref
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, Region

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.support.locations import origin
from ap_dialects.target import CUDA, Target
from ap_dialects.tensors import INT32
from ap_passes.gpu.attention import attention
from ap_passes.gpu.kernel import Site
from ap_passes.gpu.loops import elementwise
from ap_passes.gpu.matmul import convolution, matmul
from ap_passes.gpu.reduction import reduction
from ap_passes.gpu.threads import SHARED_NAME, SHARED_TYPE
from ap_passes.gpu.warps import PRECISIONS
from ap_passes.gpu.windows import slide_window
from ap_passes.host.builder import HostBuilder
from ap_passes.host.launches import Binding
from ap_passes.host.program import SchedulePass, unscheduled_main
from ap_passes.kernel.canonical import CanonicalFusion
from ap_passes.kernel.requests import Grid, KernelSet, Launch
from ap_passes.kernel.schedules import ScheduleTable

_KERNELS = "kernels"
_TABLE = ScheduleTable(
    "gpu",
    built_in={
        None: [elementwise],
        ap.MatmulOp: [attention, matmul],
        ap.ConvOp: [slide_window, convolution],
        ap.WindowOp: [slide_window],
        ap.ReduceOp: [reduction],
    },
    refusal="has no GPU schedule; compile for a CPU",
)


@dataclass(frozen=True)
class ScheduleGpuPass(SchedulePass):
    """Write each distinct fusion as `gpu.func` kernels, and `main` as the host program that
    launches them. A launch whose grid is empty is skipped."""

    name = "ap-schedule-gpu"
    precision: str = "float32"
    """What the operands of float32 products and convolutions are rounded to, for the tensor cores:
    `tf32`, `float16` or `bfloat16`. Sums stay float32."""

    @property
    def target(self) -> Target:
        return CUDA

    @property
    def table(self) -> ScheduleTable:
        return _TABLE

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.precision not in PRECISIONS:
            raise Unsupported(
                f"the precision {self.precision} is not one of {', '.join(PRECISIONS)}"
            )
        # These come first, since a fusion that has no schedule may be there only for their sake.
        for step in unscheduled_main(op).body.ops:
            if not isinstance(step, ap.FusionOp | ap.ConstantOp | ReturnOp):
                raise Unsupported(f"{origin(step)}: {step.name} {_TABLE.refusal}")
        super().apply(ctx, op)

    def schedule(self, fusion: CanonicalFusion) -> KernelSet:
        return _TABLE.apply(fusion, partial(Site, precision=self.precision))

    def launch_op(self, k: HostBuilder, name: str, launch: Launch, binding: Binding) -> Operation:
        grid = launch.geometry
        assert isinstance(grid, Grid)
        one = k.index(1)
        return gpu.LaunchFuncOp(
            SymbolRefAttr(_KERNELS, [name]),
            [binding.size(grid.blocks), one, one],
            [k.index(grid.threads), one, one],
            kernelOperands=list(map(binding.argument, launch.arguments)),
            dynamicSharedMemorySize=k.constant(grid.shared_bytes, INT32).ssa,
        )

    def define(self, module: ModuleOp, kernels: dict[str, Launch]) -> None:
        shared = memref.GlobalOp.get(
            StringAttr(SHARED_NAME), SHARED_TYPE, UnitAttr(), alignment=128
        )
        block = Block([shared])
        for name, launch in kernels.items():
            launch.code.sym_name = StringAttr(name)
            block.add_op(launch.code)
        properties = {"sym_name": StringAttr(_KERNELS)}
        module.body.block.add_op(
            gpu.ModuleOp.create(properties=properties, regions=[Region(block)])
        )
        module.attributes["gpu.container_module"] = UnitAttr()
