"""Where the values that follow an anchor lie, in the anchor's own coordinates."""

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr
from ap_dialects.expr.indexing import Index, Shape, compose, identity, offset_of
from ap_dialects.tensors import shape_of


class Frame(NamedTuple):
    space: Shape
    """The loop nest that computes the value."""
    element: Index | None
    """The element that each point of that nest computes; None if it does not cover the value."""
    aligned: bool
    """Whether the axes that are not reduced are still the anchor's."""


class Frames:
    """Follows an anchor's result through the ops that its kernel can compute. With `reduced`
    axes, those include anything that stays within one row, further reductions too."""

    def __init__(self, value: SSAValue, domain: Shape, reduced: tuple[int, ...] = ()) -> None:
        self.domain = domain
        self.reduced = reduced
        self.frames = {value: self._aligned(shape_of(value))}

    @staticmethod
    def after(anchor: Operation) -> "Frames":
        if isinstance(anchor, ap.ReduceOp):
            return Frames(anchor.result, shape_of(anchor.source), anchor.axes)
        return Frames(anchor.results[0], shape_of(anchor.results[0]))

    def follow(self, op: Operation) -> bool:
        """Track an op that uses tracked values; False if the kernel cannot compute it."""
        if len(op.operands) > ap.SelectOp.ARITY and not (
            isinstance(op, ap.ConcatOp) and op.axis in self.reduced
        ):
            return False  # without a look at the operands, of which a return can have thousands
        frame = self._frame_of(op, [self.frames[v] for v in op.operands if v in self.frames])
        if frame is not None:
            self.frames[op.results[0]] = frame
        return frame is not None

    def store_offset(self, value: SSAValue) -> Expr | None:
        space, index, _ = self.frames[value]
        return None if index is None else offset_of(index, shape_of(value), space)

    def _aligned(self, shape: Shape) -> Frame:
        is_row = all(shape[axis] == 1 for axis in self.reduced)
        element = identity(shape) if is_row or shape == self.domain else None
        return Frame(shape, element, aligned=True)

    def _frame_of(self, op: Operation, sources: list[Frame]) -> Frame | None:
        if not sources:
            return None
        first = sources[0]
        aligned = all(source.aligned for source in sources)
        if isinstance(op, ap.ElementwiseOp):
            return first if len(set(sources)) == 1 else None
        if isinstance(op, ap.ConcatOp):
            return self._aligned(op.shape) if aligned and op.axis in self.reduced else None
        if isinstance(op, ap.ReduceOp):
            same = op.axes == self.reduced and shape_of(op.source) == self.domain
            return self._aligned(op.shape) if aligned and same else None
        if not isinstance(op, ap.ViewOp):
            return None
        if aligned and self.reduced and self._stays_in_row(op):
            return self._aligned(op.shape)
        if first.element is None or op.inverse is None:
            return None
        return Frame(first.space, compose(op.inverse, first.element, first.space), aligned=False)

    def _stays_in_row(self, view: ap.ViewOp) -> bool:
        own = identity(view.shape)
        return len(own) == len(self.domain) and all(
            (view.shape[axis], view.index[axis]) == (size, own[axis])
            for axis, size in enumerate(self.domain)
            if axis not in self.reduced
        )
