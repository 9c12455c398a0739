"""The model's entry point for a GPU, and the same launches as the interface lists them."""

from collections.abc import Hashable

from xdsl.dialects import gpu, memref
from xdsl.dialects.builtin import (
    DenseArrayBase,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i32,
)
from xdsl.ir import Block, Region

from ap_dialects.expr import Expr
from ap_dialects.program import MAIN
from ap_dialects.tensors import INT32
from ap_passes.gpu.threads import SHARED_NAME, SHARED_TYPE, Thread
from ap_passes.kernel.builder import Buffer
from ap_passes.kernel.host import BaseHost

KERNELS = "kernels"
CONTAINER = "gpu.container_module"
"""Marks a module whose kernels are for a GPU."""
BLOCK_SIZE, RESIDENT_BLOCKS = "nvvm.reqntid", "nvvm.minctasm"
"""Attributes of a kernel. The second limits its registers."""


class GpuHost(BaseHost):
    """The entry point takes `constants, arena, status, inputs..., outputs..., sizes...`."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module, ["constants", "arena", "status"], [])
        self._kernels: dict[Hashable, gpu.FuncOp] = {}
        self._spelled: dict[str, str] = {}

    def define(self, size: Expr) -> Expr:
        if size.atom is not None and size.atom.kind == "symbol":
            return size
        if (short := super().define(size)).symbols:
            self._spelled[str(short)] = f"({size.python(self._spelled)})"
        return short

    def launch(self, name: str, k: Thread, when: Expr, resident: int = 1) -> None:
        """The grid is empty unless `when` is 1. Kernels that are the same code share a function."""
        key, entry = (k.threads, resident, *k.fingerprint), self._entry
        if key not in self._kernels:
            k.place(gpu.ReturnOp([]))
            name, types = f"{name}_{len(self._kernels)}", (k.entry.arg_types, ())
            function = self._kernels[key] = gpu.FuncOp(name, types, Region(k.entry), kernel=True)
            function.attributes |= {
                "gpu.kernel": UnitAttr(),
                BLOCK_SIZE: DenseArrayBase.from_list(i32, [k.threads, 1, 1]),
                RESIDENT_BLOCKS: IntegerAttr(resident, 32),
            }
            del function.properties["kernel"]  # MLIR has it as an attribute
        name, blocks = self._kernels[key].sym_name.data, self.define(k.blocks) * self.define(when)

        def start() -> None:
            op = gpu.LaunchFuncOp(
                SymbolRefAttr(KERNELS, [name]),
                [entry.index(size) for size in (blocks, 1, 1)],
                [entry.index(size) for size in (k.threads, 1, 1)],
                kernelOperands=[entry.argument(what) for what in k.captures],
                dynamicSharedMemorySize=entry.constant(k.shared_bytes, INT32).ssa,
            )
            op.location = self._fusion.location
            entry.place(op)

        entry.branch(entry.at_most((1, blocks)), start)
        self._record(
            name,
            grid=[blocks.python(self._spelled), "1", "1"],
            block=[k.threads, 1, 1],
            shared=k.shared_bytes,
            arguments=list(map(self._describe, k.captures)),
        )

    def _describe(self, what: Expr | Buffer) -> dict[str, str]:
        if isinstance(what, Expr):
            return {"size": what.python(self._spelled)}
        return {"memory": what.block, "offset": what.start.python(self._spelled)}

    def finish(self) -> None:
        """Replace the module's contents by the kernels and the entry point."""
        shared = memref.GlobalOp.get(
            StringAttr(SHARED_NAME), SHARED_TYPE, UnitAttr(), alignment=128
        )
        body = Region(Block([shared, *self._kernels.values()]))
        kernels = gpu.ModuleOp.create(properties={"sym_name": StringAttr(KERNELS)}, regions=[body])
        self._replace_contents([kernels, self._entry.finish(MAIN)])
        self.module.attributes[CONTAINER] = UnitAttr()
