"""What each kind of kernel can take in."""

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr
from ap_dialects.expr.indexing import Shape, at, exprs, replaced
from ap_dialects.tensors import shape_of
from ap_passes.drr import Downstream
from ap_passes.drr.regions import MAX_RECOMPUTATIONS
from ap_passes.indices.frames import Frames


def _starts_contiguous(offset: Expr, space: Shape) -> bool:
    """Whether the first two elements of the innermost axis are neighbours in memory."""
    wide = [axis for axis, size in enumerate(space) if size != 1]
    zero = exprs([0] * len(space))
    return not wide or at(offset, replaced(zero, wide[-1], 1)) - at(offset, zero) == 1


class Epilogue(Downstream):
    """Arithmetic on an anchor's result, through any reshapes and transposes. After a reduction,
    also whatever stays within the row."""

    def __init__(self, start: SSAValue) -> None:
        super().__init__(start)
        assert isinstance(start.owner, Operation)
        self.frames = Frames.after(start.owner)
        self.rereads = 0

    def admits(self, op: Operation) -> bool:
        if self.rereads_row(op):
            self.rereads += 1
        return self.rereads <= MAX_RECOMPUTATIONS and self.frames.follow(op)

    def rereads_row(self, op: Operation) -> bool:
        """Whether the op makes a kernel compute elements of a row a second time."""
        if not isinstance(op, ap.ViewOp) or (op.inverse is not None and not self.frames.reduced):
            return False
        source = shape_of(op.source)
        return len(source) == len(self.frames.domain) and any(
            source[a] != 1 for a in self.frames.reduced
        )

    def may_leave(self, op: Operation, is_last: bool) -> bool:
        value = op.results[0]
        if (offset := self.frames.store_offset(value)) is None:
            return False
        if not isinstance(op, ap.ViewOp):
            return True
        if op.inverse is None:
            return False
        # A consumer reads through a view for free, and a scattered store is slow.
        returned = all(isinstance(use.operation, ReturnOp) for use in value.uses)
        contiguous = _starts_contiguous(offset, self.frames.frames[value].space)
        return not is_last or (op.source.has_one_use() and (returned or contiguous))


class WithinRows(Epilogue):
    """Arithmetic and reductions along the last axis of a matmul, such as a masked softmax."""

    def __init__(self, start: SSAValue) -> None:
        super().__init__(start)
        shape = shape_of(start)
        self.frames = Frames(start, shape, (len(shape) - 1,))

    def admits(self, op: Operation) -> bool:
        if self.rereads_row(op) or isinstance(op, ap.ConcatOp) or not self.frames.follow(op):
            return False
        return self.frames.frames[op.results[0]].aligned

    def may_leave(self, op: Operation, is_last: bool) -> bool:
        return shape_of(op.results[0]) == self.frames.domain


def moves_only(op: Operation) -> bool:
    """For an operand whose elements are each read many times."""
    return isinstance(op, ap.ViewOp | ap.ConcatOp | ap.SplatOp)


def keeps_channels_together(op: Operation) -> bool:
    return isinstance(op, ap.ViewOp) and _starts_contiguous(op.offset, op.shape)
