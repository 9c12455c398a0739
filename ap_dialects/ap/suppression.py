"""The primitive behind non-maximum suppression."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import FloatAttr, TensorType, f64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ap_dialects.ap.anchors import AnchorOp
from ap_dialects.expr import Expr
from ap_dialects.support.checked import check
from ap_dialects.tensors import INT64, dtype_of, shape_of

Binary = Callable[[Any, Any], Any]


def overlap(
    a: Sequence[Any],
    b: Sequence[Any],
    border: float,
    minimum: Binary,
    maximum: Binary,
    unless_negative: Binary,
) -> Any:
    """The intersection over the union of two boxes (left, top, right, bottom), whose sides are
    longer by `border`. The caller supplies the arithmetic, so that arrays, tensors and kernels
    share this formula. `unless_negative(test, x)` is 0 where `test` is negative, else x."""

    def area(box: Sequence[Any]) -> Any:
        width, height = box[2] - box[0], box[3] - box[1]
        return unless_negative(minimum(width, height), (width + border) * (height + border))

    sides = [minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]) + border for i in range(2)]
    gaps = [minimum(a[i + 2] - b[i], b[i + 2] - a[i]) for i in range(2)]
    intersection = sides[0] * sides[1]
    union = area(a) + area(b) - intersection
    return unless_negative(minimum(*gaps), intersection / union)


@irdl_op_definition
class SuppressOp(AnchorOp):
    """Goes through each row of [rows, n, 4] boxes in order, and keeps a box unless it overlaps a
    kept one of its group by more than `threshold`. A negative group skips it. Each kept box
    multiplies its group's threshold by `decay`, while that is above 0.5. The result has the
    positions of as many kept boxes as fit, and then -1."""

    name = "ap.suppress"
    boxes = operand_def(TensorType[Attribute])
    groups = operand_def(TensorType[Attribute])
    threshold = prop_def(FloatAttr)
    decay = prop_def(FloatAttr)
    border = prop_def(FloatAttr)

    def __init__(self, boxes: SSAValue, groups: SSAValue, count: Expr, **settings: float) -> None:
        properties = {name: FloatAttr(float(value), f64) for name, value in settings.items()}
        self._define([boxes, groups], (shape_of(groups)[0], count), INT64, **properties)

    @property
    def settings(self) -> list[float]:
        """The threshold, the decay and the border."""
        return [setting.value.data for setting in (self.threshold, self.decay, self.border)]

    def verify_(self) -> None:
        rows = shape_of(self.groups)
        check(len(rows) == 2 and dtype_of(self.groups) == INT64, "groups must be int64, of rank 2")
        check(shape_of(self.boxes) == (*rows, 4), "expected a box of 4 numbers for each group")
        check(dtype_of(self.boxes).name in ("float32", "float64"), "boxes must be floats")
        check(len(self.shape) == 2, "the result has two axes")
        self.expect_result((rows[0], self.shape[1]), INT64)
