"""Tensors that record primitives as NumPy-like code runs on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeAlias

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr, Int, expr, product, varies
from ap_dialects.expr.indexing import (
    Index,
    Shape,
    coordinates,
    exprs,
    flatten,
    replaced,
    reshape_index,
)
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import origins
from ap_dialects.tensors import INT64, Array, DType, dtype_of, format_shape, shape_of
from ap_passes.tracing.contents import MAX_ELEMENTS, Contents

Operand: TypeAlias = "Tensor | Expr | float"


@dataclass
class Tracer:
    """Collects the primitives of one op, and the conditions that they put on sizes."""

    shapes: ShapeManager
    contents: Contents
    location: LocationAttr
    insert: Callable[[Operation], object]
    data_dependent: list[Expr] = field(default_factory=list[Expr])
    """The symbols that the op binds in mid-run, in order. Tracing it again reuses them."""
    _used: int = 0
    origin: str = ""
    """What messages call the op. It follows from the location."""

    def __post_init__(self) -> None:
        self.origin = ", ".join(origins(self.location)) or "an op"

    def emit(self, op: ap.Primitive) -> Tensor:
        try:
            op.verify_()
        except VerifyException as error:
            raise Unsupported(str(error)) from error
        op.location = self.location
        self.insert(op)
        return Tensor(self, op.results[0])

    def constant(self, array: Array) -> Tensor:
        return self.emit(ap.ConstantOp(array))

    def full(self, value: Operand, shape: Iterable[Int], dtype: DType) -> Tensor:
        shape = [self.size(size) for size in shape]
        if isinstance(value, Tensor):
            return value.cast(dtype).broadcast_to(exprs(shape))
        if isinstance(value, Expr) and value.symbols:
            return self.iota(value, shape).cast(dtype)
        return self.emit(ap.SplatOp(int(value) if isinstance(value, Expr) else value, shape, dtype))

    def iota(self, value: Int, shape: Iterable[Int]) -> Tensor:
        return self.emit(ap.IotaOp(value, shape))

    def arange(self, size: Int, dtype: DType = INT64) -> Tensor:
        return self.iota(coordinates(1)[0], [size]).cast(dtype)

    @property
    def found_more_before(self) -> bool:
        """Whether an earlier trace found further symbols. The types of later loops may use them, so
        a rule should find them again, even if what has been learnt since would spare that."""
        return self._used < len(self.data_dependent)

    def new_symbol(self, signed: bool = False) -> Expr:
        if self._used == len(self.data_dependent):
            self.data_dependent.append(self.shapes.fresh_data_dependent(signed))
        self._used += 1
        return self.data_dependent[self._used - 1]

    def find(self, x: Tensor, signed: bool = False) -> Shape:
        """Symbols for the elements of a small integer tensor, which get their values in mid-run."""
        count = int(product(x.shape))
        if count > MAX_ELEMENTS:
            raise Unsupported(f"{count} sizes come from data, and the limit is {MAX_ELEMENTS}")
        symbols = tuple(self.new_symbol(signed) for _ in range(count))
        self._read(x, symbols)
        self.contents.learn(x.value, symbols)
        return symbols

    def check(self, condition: Tensor) -> None:
        """The run fails unless every element is true."""
        misses = (~condition).cast(INT64).reduce("add", range(condition.rank))
        self._read(misses, exprs([0]))

    def _read(self, x: Tensor, sizes: Shape) -> None:
        op = ap.FindOp(x.cast(INT64).value, sizes)
        op.location = self.location
        self.insert(op)

    def size(self, value: Int) -> Expr:
        """A size in its simplest form, which must not be negative."""
        self.at_least(value, 0)
        return self.shapes.ranges.simplify(expr(value))

    def at_least(self, left: Int, right: Int) -> None:
        self.shapes.require_at_least(expr(left), expr(right), self.origin)

    def equal(self, left: Int, right: Int) -> Expr:
        return self.shapes.require_equal(expr(left), expr(right), self.origin)

    def broadcast(self, *shapes: Shape) -> Shape:
        def meet(left: Expr, right: Expr) -> Expr:
            return self.shapes.require_broadcast(left, right, self.origin)

        if all(shape == shapes[0] for shape in shapes):
            return tuple(shapes[0])
        rank = max(map(len, shapes))
        padded = [exprs([1] * (rank - len(shape))) + shape for shape in shapes]
        return tuple(reduce(meet, sizes) for sizes in zip(*padded, strict=True))


def _binary(
    kind: type[ap.ElementwiseOp], swap: bool = False
) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return elementwise(kind, other, self) if swap else elementwise(kind, self, other)

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    tracer: Tracer
    value: SSAValue

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value)

    @property
    def rank(self) -> int:
        return len(self.shape)

    __add__ = __radd__ = _binary(ap.AddOp)
    __mul__ = __rmul__ = _binary(ap.MulOp)
    __sub__, __rsub__ = _binary(ap.SubOp), _binary(ap.SubOp, swap=True)
    __truediv__, __rtruediv__ = _binary(ap.DivOp), _binary(ap.DivOp, swap=True)
    __lt__, __gt__ = _binary(ap.LessOp), _binary(ap.LessOp, swap=True)
    __le__, __ge__ = _binary(ap.LessEqualOp), _binary(ap.LessEqualOp, swap=True)
    __and__ = _binary(ap.AndOp)
    __or__ = _binary(ap.OrOp)
    __xor__ = _binary(ap.XorOp)
    equals = _binary(ap.EqualOp)
    maximum = _binary(ap.MaxOp)
    minimum = _binary(ap.MinOp)

    def __neg__(self) -> Tensor:
        return self * -1

    def __invert__(self) -> Tensor:
        return self ^ -1

    def __abs__(self) -> Tensor:
        return self.apply(ap.AbsOp) if self.dtype.kind == "f" else (self < 0).where(-self, self)

    def clamp(self, low: Operand, high: Operand) -> Tensor:
        return self.maximum(low).minimum(high)

    def is_nan(self) -> Tensor:
        return ~self.equals(self)

    def apply(self, kind: type[ap.FloatFunctionOp]) -> Tensor:
        return self.tracer.emit(kind(self.value))

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else self.tracer.emit(ap.CastOp(self.value, dtype))

    def where(self, chosen: Operand, otherwise: Operand) -> Tensor:
        return elementwise(ap.SelectOp, self, chosen, otherwise)

    def _contents(self) -> Array | None:
        return self.tracer.contents.use(self.value, self.tracer.shapes, self.tracer.origin)

    def elements(self) -> list[Any]:
        """The elements, which constants and shapes must decide."""
        contents = self._contents()
        if contents is None:
            raise Unsupported("an axis, step or scale that depends on data is not supported")
        return contents.ravel().tolist()

    def numbers(self) -> list[float]:
        """The elements, which constants alone must decide."""
        return [int(e) if isinstance(e, Expr) else e for e in self.elements()]

    def sizes(self) -> Shape:
        """The elements as expressions. Those that depend on data are read at run time."""
        contents = self.tracer.contents
        if self.dtype.kind in "iu" and contents.of(self.value) is None:
            for source in contents.unknown_sources(self.value):
                self.tracer.find(Tensor(self.tracer, source), signed=True)
            if contents.of(self.value) is None:
                self.tracer.find(self, signed=True)
        return exprs(self.elements())

    def integers(self) -> list[int]:
        return [int(size) for size in exprs(self.elements())]

    def scalar(self) -> Operand:
        """The one element, as a number or an expression where it is known."""
        contents = self._contents()
        return self.reshape(()) if contents is None else contents.item()

    def axis(self, axis: int, extra: int = 0) -> int:
        """`axis`, which may count from the end, among this tensor's axes and `extra` new ones."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise InvalidProgram(f"a tensor of rank {rank} has no axis {axis}")
        return axis % rank

    def view(self, index: Callable[[Index], Sequence[Int]], shape: Iterable[Int]) -> Tensor:
        """`index` maps the result's coordinates to this tensor's, and must stay in range."""
        shape = exprs(shape)
        view = ap.ViewOp(self.value, index(coordinates(len(shape))), shape)
        if view.is_identity:
            view.drop_all_references()
            return self
        return self.tracer.emit(view)

    def along(self, axis: int, index: Callable[[Expr], Int], size: Int) -> Tensor:
        shape = replaced(self.shape, axis, size)
        return self.view(lambda i: replaced(i, axis, index(i[axis])), shape)

    def part(self, axis: int, start: Int, size: Int, step: int = 1) -> Tensor:
        return self.along(axis, lambda i: i * step + start, self.tracer.size(size))

    def at(self, axis: int, position: Int) -> Tensor:
        """One slice, without the axis."""
        return self.part(axis, position, 1).squeeze([axis])

    def flip(self, axis: int) -> Tensor:
        return self.part(axis, self.shape[axis] - 1, self.shape[axis], step=-1)

    def repeat(self, axis: int, times: Int) -> Tensor:
        """Each element `times` times in a row."""
        return self.along(axis, lambda i: i // times, self.shape[axis] * times)

    def coordinate(self, axis: int) -> Tensor:
        """Each element's position along an axis."""
        return self.tracer.iota(coordinates(self.rank)[axis], self.shape)

    def merge_axes(self, start: int, stop: int) -> Tensor:
        shape = self.shape
        return self.reshape([*shape[:start], product(shape[start:stop]), *shape[stop:]])

    def split_axis(self, axis: int, *sizes: Int) -> Tensor:
        """One of the sizes may be -1, for what the others leave."""
        axis = self.axis(axis)
        shape = self.shape
        known = product(size for size in sizes if size != -1)
        parts = [shape[axis] // known if size == -1 else size for size in sizes]
        self.tracer.equal(product(parts), shape[axis])
        whole = self.with_shape(replaced(shape, axis, product(parts)))
        return whole.reshape([*shape[:axis], *parts, *shape[axis + 1 :]])

    def reshape(self, shape: Iterable[Int]) -> Tensor:
        sizes = tuple(map(self.tracer.size, shape))
        self.tracer.equal(product(self.shape), product(sizes))
        return self.view(lambda _: reshape_index(self.shape, sizes), sizes)

    def transpose(self, *order: int) -> Tensor:
        axes = [self.axis(axis) for axis in order]
        if sorted(axes) != list(range(self.rank)):
            raise InvalidProgram(f"{list(order)} is not a permutation of {self.rank} axes")
        shape = [self.shape[axis] for axis in axes]
        return self.view(lambda i: [i[axes.index(axis)] for axis in range(self.rank)], shape)

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(destination), order.pop(source))
        return self.transpose(*order)

    def unsqueeze(self, axis: int) -> Tensor:
        axis = self.axis(axis, extra=1)
        shape = [*self.shape[:axis], 1, *self.shape[axis:]]
        return self.view(lambda i: i[:axis] + i[axis + 1 :], shape)

    def squeeze(self, axes: Iterable[int]) -> Tensor:
        dropped = {self.axis(axis) for axis in axes}
        for axis in dropped:
            self.tracer.equal(self.shape[axis], 1)
        kept = [axis for axis in range(self.rank) if axis not in dropped]
        return self.view(
            lambda i: [i[kept.index(axis)] if axis in kept else 0 for axis in range(self.rank)],
            [self.shape[axis] for axis in kept],
        )

    def broadcast_to(self, shape: Shape) -> Tensor:
        """`shape` must come from `Tracer.broadcast`. A size that may be 1 gets a stride that is
        0 in that case."""
        if shape == self.shape:
            return self
        skipped = len(shape) - self.rank
        if skipped < 0:
            raise InvalidProgram(
                f"{format_shape(self.shape)} has more axes than {format_shape(shape)}"
            )

        def stride(size: Expr, target: Expr) -> Int:
            if size == target or self.tracer.shapes.equal(size, 1) is False:
                return 1
            return varies(size)

        strides = list(map(stride, self.shape, shape[skipped:]))
        return self.view(
            lambda i: [c * s for c, s in zip(i[skipped:], strides, strict=True)], shape
        )

    def expand(self, shape: Iterable[Int]) -> Tensor:
        """Each of this tensor's sizes must be 1 or the one given."""
        shape = exprs(shape)
        joint = self.tracer.broadcast(self.shape, shape)
        for size, wanted in zip(reversed(joint), reversed(shape), strict=False):
            self.tracer.equal(size, wanted)
        return self.broadcast_to(shape)

    def with_shape(self, shape: Iterable[Int]) -> Tensor:
        """This tensor, whose sizes must equal those given."""
        shape = exprs(shape)
        if len(shape) != self.rank:
            raise InvalidProgram(f"expected {format_shape(shape)}, not {format_shape(self.shape)}")
        for size, expected in zip(self.shape, shape, strict=True):
            self.tracer.equal(size, expected)
        return self.view(lambda i: i, shape)

    def pad(self, axis: int, before: Int, after: Int, value: Operand = 0) -> Tensor:
        ends = [replaced(self.shape, axis, size) for size in (before, after)]
        first, last = (self.tracer.full(value, shape, self.dtype) for shape in ends)
        return concat([first, self, last], axis)

    def reduce(self, combiner: ap.Combiner, axes: Iterable[int]) -> Tensor:
        """The axes stay, with size 1."""
        wide = {axis for axis in map(self.axis, axes) if self.shape[axis] != 1}
        return self.tracer.emit(ap.ReduceOp(self.value, combiner, wide)) if wide else self

    def mean(self, axes: Sequence[int]) -> Tensor:
        return self.reduce("add", axes) / product(self.shape[axis] for axis in axes)

    def take(self, positions: Tensor, axis: int) -> Tensor:
        positions = positions.cast(INT64)
        return self.tracer.emit(ap.GatherOp(self.value, positions.value, self.axis(axis)))

    def take_along(self, positions: Tensor, axis: int) -> Tensor:
        """As `numpy.take_along_axis`. A position is only checked against the whole tensor."""
        return self.merge_axes(0, self.rank).take(self.offsets_along(positions, axis), 0)

    def offsets_along(self, positions: Tensor, axis: int) -> Tensor:
        """Row-major, of the elements at `positions` along an axis and in place along the others."""
        axis = self.axis(axis)
        rows = flatten(replaced(coordinates(self.rank), axis, 0), self.shape)
        step = product(self.shape[axis + 1 :])
        return positions.cast(INT64) * step + self.tracer.iota(rows, positions.shape)

    def scatter(
        self, positions: Tensor, updates: Tensor, axis: int, update: ap.Update = "replace"
    ) -> Tensor:
        """The reverse of `take`. `updates` broadcast to the shape that it would give."""
        axis = self.axis(axis)
        count = positions.rank
        shape = (*self.shape[:axis], *positions.shape, *self.shape[axis + 1 :])
        updates = updates.expand(shape).merge_axes(axis, axis + count)
        positions = positions.cast(INT64).merge_axes(0, count)
        return self.tracer.emit(
            ap.ScatterOp(self.value, positions.value, updates.value, update, axis)
        )

    def scan(self, accumulation: ap.Accumulation, axis: int) -> Tensor:
        return self.tracer.emit(ap.ScanOp(self.value, accumulation, self.axis(axis)))

    def argsort(self, axis: int, descending: bool = False, count: Int | None = None) -> Tensor:
        """The stable order along an axis, or its first `count` positions. NaN is the greatest."""
        axis = self.axis(axis)
        count = self.shape[axis] if count is None else self.tracer.size(count)
        self.tracer.at_least(self.shape[axis], count)
        return self.tracer.emit(ap.SortOp(self.value, axis, count, descending))


def elementwise(kind: type[ap.ElementwiseOp], *operands: Operand) -> Tensor:
    """Broadcasts as NumPy does. Numbers take the type of the last tensor."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    tracer = tensors[-1].tracer
    dtype = tensors[-1].dtype
    shape = tracer.broadcast(*(tensor.shape for tensor in tensors))

    def full(operand: Operand) -> Tensor:
        if isinstance(operand, Tensor):
            return operand.broadcast_to(shape)
        filled = tracer.full(operand, shape, dtype)
        # What has been learnt since the tensors were made may have simplified its sizes.
        return filled if filled.shape == shape else filled.view(lambda i: i, shape)

    return tracer.emit(kind(*(full(operand).value for operand in operands)))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    tracer = parts[0].tracer
    axis = parts[0].axis(axis)
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    columns = zip(*(replaced(part.shape, axis, 0) for part in parts), strict=True)
    common = [reduce(tracer.equal, sizes) for sizes in columns]
    parts = [part.with_shape(replaced(common, axis, part.shape[axis])) for part in parts]
    if len(parts) == 1:
        return parts[0]
    return tracer.emit(ap.ConcatOp([part.value for part in parts], axis))


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)
