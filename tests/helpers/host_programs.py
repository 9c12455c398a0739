"""Host programs that are written by hand, with no model behind them."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ap_dialects import host
from ap_dialects.ap.base import int_attr, ints_attr
from ap_dialects.program import MAIN
from ap_passes.host.builder import HostBuilder
from ap_passes.kernel.builder import memory_type
from ap_passes.lower.interface import interface_of, weights_of
from ap_passes.lower.launch_list import list_launches
from ap_passes.lower.program import ProgramLowering, replace_contents
from apc.backend.targets import processor_of
from apc.driver.codegen import Farm, plan_images
from apc.runtime.variant import Variant
from apc.runtime.weights import Weights


def declare_symbol(k, name, **properties):
    k.declare(host.SymbolOp, symbol=StringAttr(name), **properties)


def declare_tensor(k, kind, name, number, shape, dtype="float32"):
    properties = {"squeezed": ints_attr(())} if kind is host.OutputOp else {}
    [buffer] = k.declare(
        kind,
        types=[memory_type(np.dtype(dtype))],
        label=StringAttr(name),
        number=int_attr(number),
        element=StringAttr(dtype),
        sizes=host.SizesAttr.of(*shape),
        **properties,
    )
    return buffer


def gpu_variant(k: HostBuilder, ptx=""):
    """With the plan and the launch list that the compiler derives, and kernels from elsewhere."""
    module = ModuleOp([k.finish(MAIN)])
    declared = {}
    program = ProgramLowering(module, declared)
    list_launches(program)
    replace_contents(module, declared, program.finish())
    with Farm() as farm:
        images = plan_images(module, farm)
    weights = Weights.compute(weights_of(module))
    return Variant(processor_of(k.target), interface_of(module), weights, images, ptx)
