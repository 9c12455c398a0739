"""The part of MLIR's `nvvm` dialect that GPU kernels need: shuffles, asynchronous copies and
tensor cores. The ops have MLIR's names and properties, and print in the generic form."""

from enum import auto

from xdsl.dialects.builtin import I32, IntegerAttr, f32, i32
from xdsl.dialects.llvm import LLVMPointerType, LLVMStructType
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Data, Dialect, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.str_enum import StrEnum

GLOBAL, SHARED = 1, 3
"""Address spaces."""

KERNEL = "nvvm.kernel"
BLOCK_SIZE = "nvvm.reqntid"
RESIDENT_BLOCKS = "nvvm.minctasm"
"""Attributes of a kernel. The last limits its registers."""


class _Keyword(Data[str]):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class _MatrixSizes(Data[tuple[int, ...]]):
    """The sizes m, n and perhaps k."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        def size(name: str) -> int:
            parser.parse_keyword(name)
            parser.parse_punctuation("=")
            return parser.parse_integer()

        with parser.in_angle_brackets():
            m = size("m")
            parser.parse_punctuation(",")
            n = size("n")
            return (m, n, size("k")) if parser.parse_optional_punctuation(",") else (m, n)

    def print_parameter(self, printer: Printer) -> None:
        sizes = (f"{name} = {size}" for name, size in zip("mnk", self.data, strict=False))
        printer.print_string(f"<{', '.join(sizes)}>")


@irdl_attr_definition
class LayoutAttr(_Keyword):
    name = "nvvm.mma_layout"


@irdl_attr_definition
class MmaTypeAttr(_Keyword):
    name = "nvvm.mma_type"


@irdl_attr_definition
class MatrixElementAttr(_Keyword):
    name = "nvvm.ld_st_matrix_elt_type"


@irdl_attr_definition
class RoundingAttr(_Keyword):
    name = "nvvm.fp_rnd_mode"


@irdl_attr_definition
class MmaShapeAttr(_MatrixSizes):
    name = "nvvm.shape"


@irdl_attr_definition
class MatrixShapeAttr(_MatrixSizes):
    name = "nvvm.ld_st_matrix_shape"


class ShuffleKind(StrEnum):
    BFLY = auto()


class Caching(StrEnum):
    CA = auto()
    CG = auto()


@irdl_attr_definition
class ShuffleKindAttr(EnumAttribute[ShuffleKind], SpacedOpaqueSyntaxAttribute):
    name = "nvvm.shfl_kind"


@irdl_attr_definition
class CachingAttr(EnumAttribute[Caching], SpacedOpaqueSyntaxAttribute):
    name = "nvvm.load_cache_modifier"


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    """The value of the lane whose number differs from this one's by the bits of `offset`."""

    name = "nvvm.shfl.sync"
    members = operand_def(i32)
    value = operand_def(i32)
    offset = operand_def(i32)
    clamp = operand_def(i32)
    kind = prop_def(ShuffleKindAttr)
    result = result_def(i32)


@irdl_op_definition
class CopyAsyncOp(IRDLOperation):
    """Starts to write `size` bytes of shared memory: `count` from global memory, and then zeros."""

    name = "nvvm.cp.async.shared.global"
    target = operand_def(LLVMPointerType)
    source = operand_def(LLVMPointerType)
    count = operand_def(i32)
    size = prop_def(IntegerAttr[I32])
    modifier = prop_def(CachingAttr)


@irdl_op_definition
class CommitGroupOp(IRDLOperation):
    """Makes a group of the copies that the thread has started since the last one."""

    name = "nvvm.cp.async.commit.group"


@irdl_op_definition
class WaitGroupOp(IRDLOperation):
    """Waits for all but the thread's latest `n` groups of copies."""

    name = "nvvm.cp.async.wait.group"
    n = prop_def(IntegerAttr[I32])


@irdl_op_definition
class LoadMatrixOp(IRDLOperation):
    """A warp loads 8x8 matrices of 16-bit elements, each lane giving the address of one row. The
    layout `col` transposes them."""

    name = "nvvm.ldmatrix"
    row = operand_def(LLVMPointerType)
    num = prop_def(IntegerAttr[I32])
    layout = prop_def(LayoutAttr)
    shape = prop_def(MatrixShapeAttr)
    element = prop_def(MatrixElementAttr, prop_name="eltType")
    result = result_def(LLVMStructType)


@irdl_op_definition
class MmaOp(IRDLOperation):
    """A warp computes a * b + c on the tensor cores, each lane holding a fragment of each."""

    name = "nvvm.mma.sync"
    a = var_operand_def()
    b = var_operand_def()
    c = var_operand_def(f32)
    shape = prop_def(MmaShapeAttr)
    a_layout = prop_def(LayoutAttr, prop_name="layoutA")
    b_layout = prop_def(LayoutAttr, prop_name="layoutB")
    a_type = prop_def(MmaTypeAttr, prop_name="multiplicandAPtxType")
    b_type = prop_def(MmaTypeAttr, prop_name="multiplicandBPtxType")
    result = result_def(LLVMStructType)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)


@irdl_op_definition
class ToTf32Op(IRDLOperation):
    """A float32 rounded to 11 significant bits, as an integer."""

    name = "nvvm.convert.float.to.tf32"
    source = operand_def(f32)
    rnd = prop_def(RoundingAttr)
    result = result_def(i32)
    traits = traits_def(Pure())


NVVM = Dialect(
    "nvvm",
    [CommitGroupOp, CopyAsyncOp, LoadMatrixOp, MmaOp, ShuffleOp, ToTf32Op, WaitGroupOp],
    [
        CachingAttr,
        LayoutAttr,
        MatrixElementAttr,
        MatrixShapeAttr,
        MmaShapeAttr,
        MmaTypeAttr,
        RoundingAttr,
        ShuffleKindAttr,
    ],
)
