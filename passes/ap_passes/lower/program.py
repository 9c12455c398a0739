"""What lowering a module is on any target, besides its kernels and its launches."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ap_dialects.program import main_of
from ap_passes.lower.functions import Declarations, lower_function
from ap_passes.lower.interface import Interface
from ap_passes.lower.plan import Plan
from ap_passes.lower.signature import Signature
from ap_passes.lower.size_functions import size_function


class ProgramLowering:
    def __init__(self, module: ModuleOp, declared: Declarations) -> None:
        self._module = module
        self._declared = declared
        self.used: set[str] = set()
        """The size functions that the code calls."""
        self.signature = Signature(main_of(module))
        self.interface = Interface(self.signature)
        self.plan = Plan(self.signature, declared, self.used)

    def finish(self) -> list[llvm.FuncOp]:
        """Gives the plan's functions, and puts the interface and the weights on the module."""
        self.interface.attach(self._module, self.plan)
        plan = self.plan.finish()
        helpers = [
            lower_function(size_function(name), self._declared) for name in sorted(self.used)
        ]
        return [*helpers, plan]


def replace_contents(
    module: ModuleOp, declared: Declarations, functions: Sequence[llvm.FuncOp]
) -> None:
    block = module.body.block
    for old in list(block.ops):
        block.detach_op(old)
    external = llvm.LinkageAttr("external")
    block.add_ops(llvm.FuncOp(name, type, external) for name, type in declared.items())
    block.add_ops(functions)
