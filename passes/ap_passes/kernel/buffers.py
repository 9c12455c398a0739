"""What a kernel can be given, named without reference to any one model."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypeAlias

from xdsl.ir import SSAValue

from ap_dialects.expr import Expr, Int, expr
from ap_dialects.tensors import DType


class BufferKind(Enum):
    OPERAND = auto()
    RESULT = auto()
    CONSTANT = auto()
    SCRATCH = auto()
    STATUS = auto()
    SHOWN = auto()
    """The words for the values in a failure's message."""


@dataclass(frozen=True)
class Buffer:
    """One of a fusion's buffers of some kind. The host decides where it is."""

    kind: BufferKind
    number: int
    dtype: DType

    @property
    def memory(self) -> "Memory":
        return Memory(self, self.dtype, expr(0))


@dataclass(frozen=True)
class Memory:
    """A buffer, or a stack array, from some element on."""

    home: Buffer | SSAValue
    dtype: DType
    base: Expr

    def __add__(self, offset: Int) -> "Memory":
        return replace(self, base=self.base + offset)


@dataclass(frozen=True)
class FailureCode:
    """The status that one of a fusion's failures ends a run with."""

    number: int


Argument: TypeAlias = Expr | Buffer | FailureCode
