"""The NumPy meaning of the primitives. It folds constants, and tests judge compiled code by it."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.dialects.builtin import ModuleOp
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
from ap_dialects.interpreter.control import ControlFunctions, Sizes, check_relation
from ap_dialects.program import main_of, squeezed_axes
from ap_dialects.shape_manager import Condition, ShapeManager
from ap_dialects.support.failures import INDEX_DETAIL
from ap_dialects.support.locations import origin
from ap_dialects.tensors import Array, shape_of, widened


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
        """An expression at every coordinate of `shape`."""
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
        shape, source = self.concrete(op.shape), np.ravel(args[0])
        if 0 in shape:
            return (np.empty(shape, source.dtype),)
        strides = [op.offset.stride(axis_name(axis)) for axis in range(len(shape))]
        if all(s is not None and not s.symbols for s in strides) and source.dtype != object:
            # Weights are large, and strides spare them an index per element.
            first = int(evaluate(at(op.offset, [0] * len(shape)), self.sizes))
            steps = [int(cast(Expr, stride)) for stride in strides]
            spans = [step * (size - 1) for step, size in zip(steps, shape, strict=True)]
            ends = [first + sum(pick(span, 0) for span in spans) for pick in (min, max)]
            _check_range(np.array(ends), source.size, op)
            steps = [step * source.itemsize for step in steps]
            return (as_strided(source[first:], shape, steps, writeable=False),)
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
        start, wide = ap.neutral(op.combiner, op.dtype), "float64" if op.dtype.kind == "f" else None
        with np.errstate(all="ignore"):
            combine = _COMBINERS[op.combiner].reduce
            return (combine(args[0], op.axes, wide, keepdims=True, initial=start).astype(op.dtype),)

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
            probes = np.minimum(first + half, length - 1)
            bound = np.take_along_axis(bounds, probes, -1).astype(keys.dtype)
            is_before = (~(keys < bound) if op.right else bound < keys) & (count > 0)
            first = np.where(is_before, first + half + 1, first)
            count = np.where(is_before, count - half - 1, half)
        return (first,)

    @impl(ap.ScatterOp)
    def scatter(self, _: Interpreter, op: ap.ScatterOp, args: PythonValues) -> PythonValues:
        base, positions, updates = args
        result = np.array(base, np.result_type(base, updates))
        slices = (*[slice(None)] * op.axis, _check_range(positions, base.shape[op.axis], op))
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
        (source, filter), shape = map(widened, args), self.concrete(op.shape)
        inputs, outputs = filter.shape[-2], shape[-1] // op.groups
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
        result = np.full(self.concrete(op.shape), start, op.dtype)
        for _tap, patch in self._patches(op, args[0], start):
            with np.errstate(all="ignore"):
                result = _COMBINERS[op.combiner](result, patch)
        return (result,)

    def _patches(
        self, op: ap.SlidingOp, source: Array, fill: float
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each tap of the window, the input that it meets at every output position."""
        slides, sizes = op.slides, source.shape[1:-1]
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
        result, (threshold, decay, border) = np.full(self.concrete(op.shape), -1), op.settings
        arithmetic = np.minimum, np.maximum, _unless_negative
        for row, boxes, groups in zip(result, *args, strict=True):
            kept, limits = list[int](), dict[int, Any]()
            for place in np.flatnonzero(groups >= 0):
                if len(kept) == len(row):
                    break
                limit = limits.get(groups[place], boxes.dtype.type(threshold))
                rivals = boxes[kept][groups[kept] == groups[place]].T
                with np.errstate(all="ignore"):
                    if np.all(overlap(boxes[place], rivals, border, *arithmetic) <= limit):
                        kept.append(int(place))
                        limits[groups[place]] = (
                            limit * decay if decay < 1 and limit > 0.5 else limit
                        )
            row[: len(kept)] = kept
        return (result,)

    @impl(ap.FusionOp)
    def fusion(self, interpreter: Interpreter, op: ap.FusionOp, args: PythonValues) -> PythonValues:
        return interpreter.run_ssacfg_region(op.body, args)

    @impl_terminator(ap.YieldOp)
    def results(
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
        offsets = _check_range(self.tabulate(args[0], shape_of(op.value)), result.size, op)
        result.reshape(-1)[offsets] = args[1]
        return (result,)

    @impl(ap.ChooseOp)
    def choose(self, _: Interpreter, op: ap.ChooseOp, args: PythonValues) -> PythonValues:
        return (cast(Array, np.where(self.tabulate(args[0], op.shape) < 0, args[1], args[2])),)


def _check_range(positions: Array, size: int | Array, op: Operation) -> Array:
    if np.any(outside := (positions < 0) | (positions >= size)):
        values = (np.broadcast_to(x, outside.shape)[outside][0] for x in (positions, size))
        detail = INDEX_DETAIL.format(*values)
        raise InterpretationError(f"{origin(op)} has an index out of range: {detail}")
    return positions


def make_interpreter(
    module: ModuleOp, sizes: Mapping[str, int], conditions: Mapping[Condition, str] = {}
) -> Interpreter:
    # This package imports thirty of xDSL's dialects, which a compile should not wait for.
    from xdsl.interpreters.func import FuncFunctions

    interpreter, sizes = Interpreter(module), dict(sizes)
    interpreter.register_implementations(FuncFunctions())
    interpreter.register_implementations(ControlFunctions(Sizes(sizes, conditions)))
    interpreter.register_implementations(PrimitiveFunctions(sizes))
    return interpreter


_STATIC = Interpreter(ModuleOp([]))
_STATIC.register_implementations(PrimitiveFunctions({}))


def fold(op: Operation, operands: Sequence[Array]) -> Array:
    """The result of a primitive whose shapes are static."""
    return _STATIC.run_op(op, tuple(operands))[0]


def bind_sizes(module: ModuleOp, shapes: ShapeManager, inputs: Sequence[Array]) -> dict[str, int]:
    """The value of each symbol. Raises if the inputs do not meet the module's conditions."""
    sizes = dict[str, int]()
    pairs = list(zip(map(shape_of, main_of(module).args), inputs, strict=True))
    for shape, array in pairs:
        for size, actual in zip(shape, array.shape, strict=False):
            if size.atom is not None and size.atom.kind == "symbol":
                sizes.setdefault(size.atom, actual)
    for name, value in shapes.definitions.items():
        sizes[name] = int(evaluate(value, sizes))
    for shape, array in pairs:
        if len(shape) != array.ndim or tuple(evaluate(s, sizes) for s in shape) != array.shape:
            raise InterpretationError(f"an input has the shape {array.shape}, not {shape}")
    for (left, relation, right), source in shapes.conditions.items():
        if shapes.data_dependent.isdisjoint(left.symbols | right.symbols):
            a, b = evaluate(left, sizes), evaluate(right, sizes)
            check_relation(a, relation, b, f"{source} needs {a} {relation} {b}")
    return sizes


def interpret(module: ModuleOp, inputs: Sequence[Array]) -> list[Array]:
    """Run a module of primitives or fusions."""
    shapes = ShapeManager.load(module)
    interpreter = make_interpreter(module, bind_sizes(module, shapes, inputs), shapes.conditions)
    outputs = interpreter.call_op(main_of(module), tuple(inputs))
    return [
        np.array(output, order="C").squeeze(tuple(a for a in axes if output.shape[a] == 1))
        for output, axes in zip(outputs, squeezed_axes(main_of(module)), strict=True)
    ]
