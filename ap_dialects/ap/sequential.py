"""Primitives that go along one axis, where the order of the elements matters."""

from typing import Literal, TypeAlias, cast, get_args

from xdsl.dialects.builtin import BoolAttr, StringAttr, TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ap_dialects.ap.anchors import AnchorOp, Combiner
from ap_dialects.ap.base import int_attr
from ap_dialects.ap.data import AlongAxisOp
from ap_dialects.expr import Int
from ap_dialects.expr.indexing import replaced
from ap_dialects.ranges import Ranges
from ap_dialects.support.checked import check
from ap_dialects.tensors import INT64, dtype_of, shape_of

Accumulation: TypeAlias = Combiner | Literal["logaddexp"]
Update: TypeAlias = Combiner | Literal["replace"]


@irdl_op_definition
class SortOp(AlongAxisOp, AnchorOp):
    """The positions of the elements along an axis in sorted order, or of the first few: the result
    may be shorter than the source. NaN is the greatest, and equal elements keep their order."""

    name = "ap.sort"
    source = operand_def(TensorType[Attribute])
    downwards = prop_def(BoolAttr, prop_name="descending")

    def __init__(self, source: SSAValue, axis: int, count: Int, descending: bool) -> None:
        shape = replaced(shape_of(source), axis, count)
        flag = BoolAttr.from_bool(descending)
        self._define([source], shape, INT64, axis=int_attr(axis), descending=flag)

    @property
    def descending(self) -> bool:
        return bool(self.downwards.value.data)

    def verify_(self) -> None:
        self.check_axis()
        source = shape_of(self.source)
        check(len(source) == len(self.shape), "the ranks differ")
        length, count = source[self.axis], self.shape[self.axis]
        check(not Ranges().proves(length + 1, count), f"{length} elements have no first {count}")
        self.expect_result(replaced(source, self.axis, count), INT64)


@irdl_op_definition
class SearchOp(AnchorOp):
    """For each of [..., m] keys, how many in its row of the sorted [..., n] bounds are less, or
    with `right` not greater. It is a binary search, which casts a bound to the type of the keys."""

    name = "ap.search"
    bounds = operand_def(TensorType[Attribute])
    keys = operand_def(TensorType[Attribute])
    after_equals = prop_def(BoolAttr, prop_name="right")

    def __init__(self, bounds: SSAValue, keys: SSAValue, right: bool) -> None:
        self._define([bounds, keys], shape_of(keys), INT64, right=BoolAttr.from_bool(right))

    @property
    def right(self) -> bool:
        return bool(self.after_equals.value.data)

    def verify_(self) -> None:
        bounds, keys = shape_of(self.bounds), shape_of(self.keys)
        check(bool(bounds and keys), "the bounds and the keys need an axis")
        check(bounds[:-1] == keys[:-1], "expected a row of bounds for each row of keys")
        self.expect_result(keys, INT64)


@irdl_op_definition
class ScanOp(AlongAxisOp, AnchorOp):
    """Each element combined with all before it along an axis, one after another. The kind is one
    of `ap.reduce`, or logaddexp."""

    name = "ap.scan"
    source = operand_def(TensorType[Attribute])
    kind = prop_def(StringAttr)

    def __init__(self, source: SSAValue, accumulation: Accumulation, axis: int) -> None:
        properties = {"kind": StringAttr(accumulation), "axis": int_attr(axis)}
        self._define([source], shape_of(source), dtype_of(source), **properties)

    @property
    def accumulation(self) -> Accumulation:
        return cast(Accumulation, self.kind.data)

    def verify_(self) -> None:
        self.check_axis()
        kind = self.accumulation
        check(kind in (*get_args(Combiner), "logaddexp"), f"unknown kind {kind}")
        accepted = "f" if kind == "logaddexp" else "fiu"
        check(self.dtype.kind in accepted, f"a scan by {kind} does not take {self.dtype}")
        self.expect_result(shape_of(self.source), dtype_of(self.source))


@irdl_op_definition
class ScatterOp(AlongAxisOp, AnchorOp):
    """`base`, whose slice at each of the `positions` along an axis is replaced by the next slice
    of `updates`, or combined with it as in `ap.reduce`. They apply in order, so the last
    replacement wins. A position outside the axis is a run-time error."""

    name = "ap.scatter"
    base = operand_def(TensorType[Attribute])
    positions = operand_def(TensorType[Attribute])
    updates = operand_def(TensorType[Attribute])
    kind = prop_def(StringAttr)

    def __init__(
        self, base: SSAValue, positions: SSAValue, updates: SSAValue, update: Update, axis: int
    ) -> None:
        properties = {"kind": StringAttr(update), "axis": int_attr(axis)}
        self._define([base, positions, updates], shape_of(base), dtype_of(base), **properties)

    @property
    def update(self) -> Update:
        return cast(Update, self.kind.data)

    def verify_(self) -> None:
        self.check_axis()
        kind = self.update
        check(kind in (*get_args(Combiner), "replace"), f"unknown kind {kind}")
        if kind != "replace":
            check(self.dtype.kind != "b", f"a scatter by {kind} does not take bool")
        positions = shape_of(self.positions)
        is_list = len(positions) == 1 and dtype_of(self.positions) == INT64
        check(is_list, "positions must be int64, of rank 1")
        self.expect_result(shape_of(self.base), dtype_of(self.base))
        check(dtype_of(self.updates) == self.dtype, "the element types differ")
        slices = replaced(self.shape, self.axis, positions[0])
        check(shape_of(self.updates) == slices, "expected a slice of updates for each position")
