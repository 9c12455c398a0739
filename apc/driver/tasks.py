"""The pure steps of making machine code, which any process can do and a cache can keep."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from xdsl.dialects.func import FuncOp

from ap_dialects.target import Target
from ap_passes.cpu.schedule import ScheduleCpuPass
from ap_passes.kernel.canonical import CanonicalFusion
from ap_passes.kernel.requests import KernelSet
from ap_passes.lower.to_llvm import lower_kernel
from apc.backend.native import Unit, units_of
from apc.backend.objects import ObjectCode
from apc.backend.support import support_objects

Result = TypeVar("Result", covariant=True)


class Task(ABC, Generic[Result]):
    @property
    @abstractmethod
    def key(self) -> str:
        """All that the result depends on, besides the compiler."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """A guess in seconds, so that the long ones can start first."""

    @abstractmethod
    def __call__(self) -> Result: ...


@dataclass(frozen=True)
class BuildKernels(Task[KernelSet]):
    """`ap-schedule-cpu` and `ap-lower-to-llvm` on one fusion, and then LLVM."""

    fusion: CanonicalFusion
    target: Target

    @property
    def key(self) -> str:
        return f"kernels {self.target} {self.fusion.digest}"

    @property
    def cost(self) -> float:
        has_fast_algorithm = any(operand.passes for operand in self.fusion.operands)
        loop_nest = 0.3 if has_fast_algorithm else 0.05 if self.fusion.anchor else 0.01
        return loop_nest * (1 + len(self.fusion.body.ops) / 20)

    def __call__(self) -> KernelSet:
        kernels = ScheduleCpuPass(self.target.name).schedule(self.fusion)
        launches = (replace(launch, code=self._compile(launch.code)) for launch in kernels.launches)
        return replace(kernels, launches=tuple(launches))

    def _compile(self, kernel: FuncOp) -> ObjectCode:
        functions = {function.sym_name.data: function for function in lower_kernel(kernel, {})}
        [unit] = units_of(functions, self.target).values()
        return unit.compile()


@dataclass(frozen=True)
class CompileUnit(Task[ObjectCode]):
    unit: Unit

    @property
    def key(self) -> str:
        return f"unit {self.unit.target} {self.unit.is_optimised} {self.unit.text}"

    @property
    def cost(self) -> float:
        return len(self.unit.text) * (1e-6 if self.unit.is_optimised else 2e-7)

    def __call__(self) -> ObjectCode:
        return self.unit.compile()


@dataclass(frozen=True)
class BuildSupport(Task[tuple[ObjectCode, ...]]):
    architecture: str

    @property
    def key(self) -> str:
        return f"support {self.architecture}"

    @property
    def cost(self) -> float:
        return 0.1

    def __call__(self) -> tuple[ObjectCode, ...]:
        return support_objects(self.architecture)
