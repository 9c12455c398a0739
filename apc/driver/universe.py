"""What this package adds to `xdsl-opt`. Nothing is imported until it is used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from xdsl.universe import Universe


def _lazy(paths: dict[str, str]) -> dict[str, Callable[[], Any]]:
    def factory(path: str) -> Callable[[], Any]:
        return lambda: resolve_name(path)  # xDSL tells a factory by its having no parameters

    return {name: factory(path) for name, path in paths.items()}


UNIVERSE = Universe(
    all_dialects=_lazy(
        {
            "ap": "ap_dialects.ap:AP",
            "host": "ap_dialects.host:Host",
            "kernel": "ap_dialects.kernel:Kernel",
            "index": "ap_dialects.index:Index",
            "nvvm": "ap_dialects.nvvm:NVVM",
            "pd_op": "ap_dialects.pd_op:PdOp",
            "shape": "ap_dialects.shape:Shape",
        }
    ),
    all_passes=_lazy(
        {
            "ap-infer-shapes": "ap_passes.shapes.inference:InferShapesPass",
            "ap-rewrite": "ap_passes.rule_passes:RewritePass",
            "ap-decompose": "ap_passes.decompose.decomposer:DecomposePass",
            "ap-simplify": "ap_passes.simplify.patterns:SimplifyPass",
            "ap-hoist-narrowing": "ap_passes.simplify.narrowing:HoistNarrowingPass",
            "ap-assign-layouts": "ap_passes.layout.assign:AssignLayoutsPass",
            "ap-fold-affine": "ap_passes.simplify.linear:FoldAffinePass",
            "ap-keep-ties": "ap_passes.simplify.ties:KeepTiesPass",
            "ap-widen-broadcasts": "ap_passes.simplify.widen:WidenBroadcastsPass",
            "ap-fuse": "ap_passes.rule_passes:FusePass",
            "ap-lift-scalars": "ap_passes.fuse.scalars:LiftScalarsPass",
            "ap-derive-indices": "ap_passes.indices.derive:DeriveIndicesPass",
            "ap-compose-indices": "ap_passes.indices.steps:ComposeIndicesPass",
            "ap-simplify-indices": "ap_passes.indices.steps:SimplifyIndicesPass",
            "ap-flatten-indices": "ap_passes.indices.steps:FlattenIndicesPass",
            "ap-translate-indices": "ap_passes.indices.steps:TranslateIndicesPass",
            "ap-plan-memory": "ap_passes.memory.plan:PlanMemoryPass",
            "ap-schedule-cpu": "ap_passes.cpu.schedule:ScheduleCpuPass",
            "ap-lower-to-llvm": "ap_passes.lower.to_llvm:LowerToLlvmPass",
            "ap-cpu": "ap_passes.pipelines:CpuPipeline",
            "ap-schedule-gpu": "ap_passes.gpu.schedule:ScheduleGpuPass",
            "ap-gpu": "ap_passes.pipelines:GpuPipeline",
            "ap-gpu-to-llvm": "ap_passes.lower.gpu_to_llvm:GpuToLlvmPass",
        }
    ),
    all_targets=_lazy(
        {
            "ap-llvm-ir": "apc.driver.opt_targets:LlvmIrTarget",
            "ap-asm": "apc.driver.opt_targets:AssemblyTarget",
            "ptx": "apc.driver.opt_targets:PtxTarget",
            "ap-graphviz": "ap_passes.rule_passes:GraphvizTarget",
        }
    ),
    all_frontends=_lazy(
        {
            "pdmodel": "apc.frontend.importer:PaddleFrontend",
            "json": "apc.frontend.importer:PirFrontend",
        }
    ),
)
