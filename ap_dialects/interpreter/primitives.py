"""The NumPy meaning of each primitive."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    ReturnedValues,
    impl,
    impl_terminator,
    register_impls,
)
from xdsl.ir import Operation
from xdsl.utils.exceptions import InterpretationError

from ap_dialects import ap, index
from ap_dialects.ap.suppression import overlap
from ap_dialects.expr import Expr
from ap_dialects.expr.evaluation import evaluate
from ap_dialects.expr.indexing import Shape, at, axis_name
from ap_dialects.index.translation import read_program
from ap_dialects.support.failures import INDEX_DETAIL
from ap_dialects.support.locations import origin
from ap_dialects.tensors import Array, kind_of, shape_of, widened


def _floor_divide(a: Array, b: Array) -> Array:
    if np.any(b == 0):
        raise InterpretationError("integer division by zero")
    return a // b


def _in_float64(function: np.ufunc) -> Callable[..., Array]:
    """NumPy's float32 functions are a few units off in the last place, which a floor can tell."""
    return partial(function, dtype=np.float64)


ELEMENTWISE: dict[type[Operation], Callable[..., Any]] = {
    ap.AddOp: np.add,
    ap.SubOp: np.subtract,
    ap.MulOp: np.multiply,
    ap.DivOp: np.divide,
    ap.FloorDivOp: _floor_divide,
    ap.FmodOp: np.fmod,
    ap.PowOp: _in_float64(np.power),
    ap.MaxOp: np.maximum,
    ap.FmaxOp: np.fmax,
    ap.MinOp: np.minimum,
    ap.AbsOp: np.abs,
    ap.FloorOp: np.floor,
    ap.RoundOp: np.rint,
    ap.SqrtOp: np.sqrt,
    ap.ExpOp: _in_float64(np.exp),
    ap.LogOp: _in_float64(np.log),
    ap.Log2Op: _in_float64(np.log2),
    ap.Log10Op: _in_float64(np.log10),
    ap.TanhOp: _in_float64(np.tanh),
    ap.ErfOp: np.frompyfunc(math.erf, 1, 1),
    ap.SinOp: _in_float64(np.sin),
    ap.CosOp: _in_float64(np.cos),
    ap.EqualOp: np.equal,
    ap.LessOp: np.less,
    ap.LessEqualOp: np.less_equal,
    ap.AndOp: np.bitwise_and,
    ap.OrOp: np.bitwise_or,
    ap.XorOp: np.bitwise_xor,
    ap.SelectOp: np.where,
    ap.CastOp: np.asarray,
}
_COMBINERS: dict[ap.Combiner, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _unless_negative(test: Array, value: Array) -> Array:
    return np.where(test < 0, 0, value)


def _with_elementwise(functions: Any) -> Any:
    """xDSL wants a method for each op, so this adds one for each of `ELEMENTWISE`."""
    for kind in ELEMENTWISE:
        setattr(functions, f"run_{kind.__name__}", impl(kind)(functions.elementwise))
    return functions


@register_impls
@_with_elementwise
@dataclass
class PrimitiveFunctions(InterpreterFunctions):
    """`sizes` holds the value of each symbolic dimension."""

    sizes: Mapping[str, int] = field(default_factory=dict[str, int])

    def concrete(self, shape: Shape) -> tuple[int, ...]:
        return tuple(int(evaluate(size, self.sizes)) for size in shape)

    def tabulate(self, value: Expr, shape: Shape, *more: Array) -> Array:
        """An expression at every coordinate of `shape`. `more` holds further coordinates."""
        sizes = self.concrete(shape)
        grid = [*np.indices(sizes, sparse=True), *more]
        symbols = {**self.sizes, **{axis_name(axis): part for axis, part in enumerate(grid)}}
        return np.broadcast_to(np.asarray(evaluate(value, symbols), np.int64), sizes)

    def elementwise(self, _: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
        with np.errstate(all="ignore"):
            result = np.asarray(ELEMENTWISE[type(op)](*args))
            return (result.astype(cast(ap.Primitive, op).dtype, copy=False),)

    @impl(ap.ConstantOp)
    def constant(self, _: Interpreter, op: ap.ConstantOp, args: PythonValues) -> PythonValues:
        return (op.read(),)

    @impl(ap.SplatOp)
    def splat(self, _: Interpreter, op: ap.SplatOp, args: PythonValues) -> PythonValues:
        return (np.broadcast_to(np.asarray(op.number, op.dtype), self.concrete(op.shape)),)

    @impl(ap.IotaOp)
    def iota(self, _: Interpreter, op: ap.IotaOp, args: PythonValues) -> PythonValues:
        return (self.tabulate(op.element, op.shape),)

    @impl(ap.ViewOp)
    def view(self, _: Interpreter, op: ap.ViewOp, args: PythonValues) -> PythonValues:
        shape = self.concrete(op.shape)
        source = np.ravel(args[0])
        if 0 in shape:
            return (np.empty(shape, source.dtype),)
        strides = _static_strides(op)
        if strides is not None and source.dtype != object:
            # Weights are large, and strides spare them an index per element.
            first = int(evaluate(at(op.offset, [0] * len(shape)), self.sizes))
            spans = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
            lowest = first + sum(span for span in spans if span < 0)
            highest = first + sum(span for span in spans if span > 0)
            _check_range(np.array([lowest, highest]), source.size, op)
            byte_strides = [stride * source.itemsize for stride in strides]
            return (as_strided(source[first:], shape, byte_strides, writeable=False),)
        offsets = _check_range(self.tabulate(op.offset, op.shape), source.size, op)
        return (source[offsets.ravel()].reshape(shape),)

    @impl(ap.ConcatOp)
    def concat(self, _: Interpreter, op: ap.ConcatOp, args: PythonValues) -> PythonValues:
        return (np.concatenate(args, op.axis),)

    @impl(ap.GatherOp)
    def gather(self, _: Interpreter, op: ap.GatherOp, args: PythonValues) -> PythonValues:
        source, positions = args
        _check_range(positions, source.shape[op.axis], op)
        return (np.asarray(np.take(source, positions, op.axis)),)

    @impl(ap.CheckIndexOp)
    def check_index(self, _: Interpreter, op: ap.CheckIndexOp, args: PythonValues) -> PythonValues:
        index, size = map(np.asarray, args)
        from_end = (index < 0) & (index >= -size)
        return (_check_range(np.where(from_end, index + size, index), size, op),)

    @impl(ap.ReduceOp)
    def reduce(self, _: Interpreter, op: ap.ReduceOp, args: PythonValues) -> PythonValues:
        start = ap.neutral(op.combiner, op.dtype)
        accumulator = np.float64 if kind_of(op.dtype) == "f" else None
        combine = _COMBINERS[op.combiner].reduce
        with np.errstate(all="ignore"):
            result = combine(args[0], op.axes, accumulator, keepdims=True, initial=start)
            return (result.astype(op.dtype),)

    @impl(ap.ScanOp)
    def scan(self, _: Interpreter, op: ap.ScanOp, args: PythonValues) -> PythonValues:
        combine = np.logaddexp if op.accumulation == "logaddexp" else _COMBINERS[op.accumulation]
        with np.errstate(all="ignore"):
            return (combine.accumulate(args[0], op.axis, args[0].dtype),)

    @impl(ap.SortOp)
    def sort(self, _: Interpreter, op: ap.SortOp, args: PythonValues) -> PythonValues:
        if op.descending:  # backwards twice, so that equal elements keep their order
            backwards = np.argsort(np.flip(args[0], op.axis), op.axis, kind="stable")
            order = args[0].shape[op.axis] - 1 - np.flip(backwards, op.axis)
        else:
            order = np.argsort(args[0], op.axis, kind="stable")
        return (np.take(order, np.arange(self.concrete(op.shape)[op.axis]), op.axis),)

    @impl(ap.SearchOp)
    def search(self, _: Interpreter, op: ap.SearchOp, args: PythonValues) -> PythonValues:
        bounds, keys = args
        length = bounds.shape[-1]
        first = np.zeros(keys.shape, np.int64)
        count = np.full(keys.shape, length)
        while count.any():
            half = count // 2
            middle = np.minimum(first + half, length - 1)
            bound = np.take_along_axis(bounds, middle, -1).astype(keys.dtype)
            is_before = (~(keys < bound) if op.right else bound < keys) & (count > 0)
            first = np.where(is_before, first + half + 1, first)
            count = np.where(is_before, count - half - 1, half)
        return (first,)

    @impl(ap.ScatterOp)
    def scatter(self, _: Interpreter, op: ap.ScatterOp, args: PythonValues) -> PythonValues:
        base, positions, updates = args
        result = np.array(base, np.result_type(base, updates))
        _check_range(positions, base.shape[op.axis], op)
        slices = (*[slice(None)] * op.axis, positions)
        if op.update == "replace":
            result[slices] = updates
        else:
            with np.errstate(all="ignore"):
                _COMBINERS[op.update].at(result, cast(Any, slices), np.array(updates))
        return (result,)

    @impl(ap.MatmulOp)
    def matmul(self, _: Interpreter, op: ap.MatmulOp, args: PythonValues) -> PythonValues:
        with np.errstate(all="ignore"):
            return (np.matmul(*map(widened, args)).astype(op.dtype, copy=False),)

    @impl(ap.ConvOp)
    def conv(self, _: Interpreter, op: ap.ConvOp, args: PythonValues) -> PythonValues:
        source, filter = map(widened, args)
        shape = self.concrete(op.shape)
        inputs, outputs = filter.shape[-2], shape[-1] // op.groups  # the channels of one group
        result = np.zeros((*shape[:-1], op.groups, outputs), source.dtype)
        for tap, patch in self._patches(op, source, 0):
            grouped = patch.reshape(*shape[:-1], op.groups, inputs)
            weights = filter[tap].reshape(inputs, op.groups, outputs)
            with np.errstate(all="ignore"):
                result += np.einsum("...gi,igo->...go", grouped, weights, optimize=True)
        return (result.reshape(shape).astype(op.dtype, copy=False),)

    @impl(ap.WindowOp)
    def window(self, _: Interpreter, op: ap.WindowOp, args: PythonValues) -> PythonValues:
        start = ap.neutral(op.combiner, op.dtype)
        source = widened(args[0])
        result = np.full(self.concrete(op.shape), start, source.dtype)
        with np.errstate(all="ignore"):
            for _tap, patch in self._patches(op, source, start):
                result = _COMBINERS[op.combiner](result, patch)
            return (result.astype(op.dtype, copy=False),)

    def _patches(
        self, op: ap.SlidingOp, source: Array, fill: float
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each tap of the window, the input that it meets at every output position."""
        slides = op.slides
        sizes = source.shape[1:-1]
        # Each spatial axis gets one element of padding at its end, which the index -1 reads.
        source = np.pad(source, [(0, 0), *[(0, 1)] * len(slides), (0, 0)], constant_values=fill)
        for tap in itertools.product(*(range(slide.size) for slide in slides)):
            patch = source
            for axis, slide in enumerate(slides):
                first = evaluate(slide.position(0, tap[axis]), self.sizes)
                positions = first + slide.stride * np.arange(self.concrete(op.shape)[axis + 1])
                inside = (positions >= 0) & (positions < sizes[axis])
                patch = np.take(patch, np.where(inside, positions, -1), axis + 1)
            yield tap, patch

    @impl(ap.SuppressOp)
    def suppress(self, _: Interpreter, op: ap.SuppressOp, args: PythonValues) -> PythonValues:
        result = np.full(self.concrete(op.shape), -1)
        for row, boxes, groups in zip(result, *args, strict=True):
            with np.errstate(all="ignore"):
                kept = _suppress_row(op, boxes, groups, len(row))
            row[: len(kept)] = kept
        return (result,)

    @impl(ap.FusionOp)
    def fusion(self, interpreter: Interpreter, op: ap.FusionOp, args: PythonValues) -> PythonValues:
        return interpreter.run_ssacfg_region(op.body, args)

    @impl_terminator(ap.YieldOp)
    def yield_(
        self, _: Interpreter, op: ap.YieldOp, args: PythonValues
    ) -> tuple[ReturnedValues, PythonValues]:
        return ReturnedValues(args), ()

    @impl(index.ProgramOp)
    def program(self, _: Interpreter, op: index.ProgramOp, args: PythonValues) -> PythonValues:
        return (read_program(op),)

    @impl(ap.LoadOp)
    def load(self, _: Interpreter, op: ap.LoadOp, args: PythonValues) -> PythonValues:
        program, source, *positions = args
        # The side of an `ap.choose` that is not taken may read out of range.
        padded = np.append(source, np.zeros(1, op.dtype))
        offsets = self.tabulate(program, op.shape, *positions)
        return (np.asarray(np.take(padded, offsets, mode="clip")),)

    @impl(ap.StoreOp)
    def store(self, _: Interpreter, op: ap.StoreOp, args: PythonValues) -> PythonValues:
        result = np.zeros(self.concrete(op.shape), op.dtype)
        program, value = args
        offsets = _check_range(self.tabulate(program, shape_of(op.value)), result.size, op)
        result.reshape(-1)[offsets] = value
        return (result,)

    @impl(ap.ChooseOp)
    def choose(self, _: Interpreter, op: ap.ChooseOp, args: PythonValues) -> PythonValues:
        program, if_negative, otherwise = args
        is_negative = self.tabulate(program, op.shape) < 0
        return (cast(Array, np.where(is_negative, if_negative, otherwise)),)


def _static_strides(op: ap.ViewOp) -> list[int] | None:
    strides: list[int] = []
    for axis in range(len(op.shape)):
        stride = op.offset.stride(axis_name(axis))
        if stride is None or stride.symbols:
            return None
        strides.append(int(stride))
    return strides


def _suppress_row(op: ap.SuppressOp, boxes: Array, groups: Array, most: int) -> list[int]:
    """The positions of the boxes that are kept."""
    threshold, decay, border = op.settings
    kept: list[int] = []
    thresholds: dict[int, Any] = {}  # of the groups that have kept a box
    for position in np.flatnonzero(groups >= 0):
        if len(kept) == most:
            break
        group = groups[position]
        limit = thresholds.get(group, boxes.dtype.type(threshold))
        rivals = list(boxes[kept][groups[kept] == group].T)  # an array for each side
        iou = overlap(boxes[position], rivals, border, np.minimum, np.maximum, _unless_negative)
        if np.all(iou <= limit):
            kept.append(int(position))
            thresholds[group] = limit * decay if decay < 1 and limit > 0.5 else limit
    return kept


def _check_range(positions: Array, size: int | Array, op: Operation) -> Array:
    outside = (positions < 0) | (positions >= size)
    if np.any(outside):
        values = (np.broadcast_to(x, outside.shape)[outside][0] for x in (positions, size))
        detail = INDEX_DETAIL.format(*values)
        raise InterpretationError(f"{origin(op)} has an index out of range: {detail}")
    return positions
