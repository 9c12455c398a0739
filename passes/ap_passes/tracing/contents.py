"""The elements of small tensors, as far as constants and shapes decide them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias, cast

import numpy as np
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import InterpretationError

from ap_dialects import ap
from ap_dialects.expr import (
    CACHE_SIZE,
    Atom,
    Expr,
    Monomial,
    divide_exactly,
    expr,
    from_atom,
    maximum,
    minimum,
    product,
    total,
)
from ap_dialects.expr.indexing import at
from ap_dialects.interpreter import fold
from ap_dialects.ranges import Ranges
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import INT32, INT64, MAX_RANK, Array, DType, dtype_of, static_shape

MAX_ELEMENTS = 256

_ONE = 256
"""Sizes often pass through floats, as in `int(height / 2)`. Such a float is followed in fixed
point, for as long as it is a whole number of 256ths and so involves no rounding."""

_LARGE_SIZE = {4: 2**16, 8: 2**24}
"""By the bytes of a type. Expressions do not wrap or round as its arithmetic does, so one is left
to run time if it would outgrow the type when a product of distinct sizes is this large."""

_RANGES = Ranges()
_Formulas: TypeAlias = dict[type[Operation], Callable[..., Any]]


@dataclass(frozen=True)
class _Fraction:
    units: Expr


def _at_most(a: Expr, b: Expr) -> bool | None:
    if _RANGES.proves(a, b):
        return True
    return False if _RANGES.proves(b + 1, a) else None


def _less(a: Expr, b: Expr) -> bool | None:
    return _at_most(a + 1, b)


def _equal(a: Expr, b: Expr) -> bool | None:
    if a == b:
        return True
    return False if _less(a, b) or _less(b, a) else None


def _floor_divide(a: Expr, b: Expr) -> Expr | None:
    """The rule that divides by a size also requires that it is not 0."""
    return (divide_exactly(a, b) or a // b) if b != 0 and _RANGES.proves(0, b) else None


def _fixed_multiply(a: Expr, b: Expr) -> Expr | None:
    return divide_exactly(a * b, expr(_ONE))


def _fixed_divide(a: Expr, b: Expr) -> Expr | None:
    return None if b.symbols else divide_exactly(a * _ONE, b)


def _fixed_remainder(a: Expr, b: Expr) -> Expr | None:
    return a - a // b * b if not b.symbols and b.offset > 0 and _RANGES.proves(0, a) else None


def _fixed_floor(a: Expr) -> Expr:
    return a // _ONE * _ONE


_SHARED: _Formulas = {
    ap.AddOp: Expr.__add__,
    ap.SubOp: Expr.__sub__,
    ap.MaxOp: maximum,
    ap.FmaxOp: maximum,
    ap.MinOp: minimum,
    ap.CastOp: expr,
    ap.LessOp: _less,
    ap.LessEqualOp: _at_most,
}
_INTEGER: _Formulas = _SHARED | {
    ap.EqualOp: _equal,
    ap.MulOp: Expr.__mul__,
    ap.FloorDivOp: _floor_divide,
}
_FIXED: _Formulas = _SHARED | {
    ap.MulOp: _fixed_multiply,
    ap.DivOp: _fixed_divide,
    ap.FmodOp: _fixed_remainder,
    ap.FloorOp: _fixed_floor,
}


def may_be_known(value: SSAValue) -> bool:
    """Whether a tensor is small enough for its elements to be followed."""
    shape = static_shape(value)
    return shape is not None and math.prod(shape) <= MAX_ELEMENTS


def unknown_value(tensor: Attribute) -> SSAValue:
    """A value of which nothing is known but its type."""
    return Block(arg_types=[tensor]).args[0]


class Contents:
    """Symbolic elements are `Expr`s in an array of objects. None stands for unknown."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, Array | None] = {}
        self._sizes = set[Expr]()
        self._assumed: dict[SSAValue, frozenset[tuple[Expr, int]]] = {}
        """For a value, the integers on the way to it that must not have wrapped, with limits."""

    def of(self, value: SSAValue) -> Array | None:
        pending = [value]
        while pending:
            current = pending[-1]
            if current in self._known:
                pending.pop()
                continue
            op = current.owner
            if not isinstance(op, ap.Primitive) or not may_be_known(current):
                self._known[pending.pop()] = None
            elif missing := [operand for operand in op.operands if operand not in self._known]:
                pending += missing
            else:
                self._known[pending.pop()] = self._compute(op)
                self._assume_unwrapped(op)
        known = self._known[value]
        if known is None or known.dtype != object:
            return known
        return None if any(isinstance(element, _Fraction) for element in known.flat) else known

    def use(self, value: SSAValue, shapes: ShapeManager, origin: str) -> Array | None:
        """As `of`, for a caller that relies on them. That puts conditions on huge sizes."""
        if (known := self.of(value)) is not None:
            for integer, limit in sorted(self._assumed.get(value, ()), key=str):
                why = f"the {limit.bit_length() + 1}-bit arithmetic on sizes for {origin}"
                shapes.require_at_least(expr(limit), integer, why)
                shapes.require_at_least(integer, expr(-limit), why)
        return known

    def _assume_unwrapped(self, op: ap.Primitive) -> None:
        """Sums and products are right modulo their type's range. What else takes one is not."""
        if self._known[op.result] is None:
            return
        assumed = {pair for operand in op.operands for pair in self._assumed.get(operand, ())}
        if _sees_wrapping(op):
            assumed.update(*map(self._may_wrap, op.operands))
        if assumed:
            self._assumed[op.result] = frozenset(assumed)

    def _may_wrap(self, value: SSAValue) -> list[tuple[Expr, int]]:
        """The elements that large sizes would make wrap, each with the limit of its type."""
        known = self._known[value]
        if known is None or known.dtype != object or dtype_of(value).kind != "i":
            return []
        limit = int(np.iinfo(dtype_of(value)).max)
        computed = (e for e in known.flat if isinstance(e, Expr) and e not in self._sizes)
        return [(element, limit) for element in computed if _is_scaled(element)]

    def learn(self, value: SSAValue, elements: Sequence[Expr]) -> None:
        self._known = {v: known for v, known in self._known.items() if known is not None}
        self._known[value] = _array(elements, dtype_of(value), static_shape(value) or ())

    def trust(self, sizes: Iterable[Expr]) -> None:
        """These are the sizes of a tensor, so they fit an int32 however large they look."""
        self._sizes.update(sizes)

    def inherit(self, value: SSAValue, outer: "Contents", outside: SSAValue) -> None:
        """For the argument of a block, which stands for a value outside it."""
        self._known[value] = outer.of(outside)
        self._sizes |= outer._sizes
        self._assumed[value] = outer._assumed.get(outside, frozenset())

    def unknown_sources(self, value: SSAValue) -> list[SSAValue]:
        """The integers from which sums, products and moves make an unknown tensor. Finding those
        keeps what is known, as that `i + 1` follows `i`."""
        sources: list[SSAValue] = []
        seen = set[SSAValue]()
        pending = [value]
        while pending:
            value = pending.pop()
            if value in seen or self.of(value) is not None:
                continue
            seen.add(value)
            op = value.owner
            is_followed = isinstance(op, _FOLLOWED) and all(map(_is_few, op.operands))
            if is_followed and not _is_remainder(op):
                pending += cast(Operation, op).operands
            else:
                sources.append(value)
        return sources

    def _compute(self, op: ap.Primitive) -> Array | None:
        shape = tuple(map(int, op.shape))
        operands = [a for operand in op.operands if (a := self._known[operand]) is not None]
        if len(operands) < len(op.operands):
            return None
        if isinstance(op, ap.ViewOp) and op.offset.depends_on_sizes:
            return None
        try:
            if isinstance(op, ap.IotaOp):
                elements = [at(op.element, index) for index in np.ndindex(shape)]
            elif all(operand.dtype != object for operand in operands):
                return fold(op, operands)
            else:
                elements = _symbolic(op, operands)
        except InterpretationError:
            return None  # it fails at run time too, where that is reported
        if any(element is None for element in elements):
            return None
        if isinstance(op, _GROWING) and not all(self._fits(e, op.dtype) for e in elements):
            return None
        return _array(elements, op.dtype, shape)

    def _fits(self, element: Any, dtype: DType) -> bool:
        value = element.units if isinstance(element, _Fraction) else element
        if not isinstance(value, Expr | int):
            return True
        value = expr(value)
        if dtype.kind == "f":
            common = math.gcd(*value.terms.values())
            exponent_part = max(common & -common, 1)
            limit = 2 ** (np.finfo(dtype).nmant + 1) * exponent_part
        else:
            limit = np.iinfo(dtype).max
        if dtype.kind == "i" and value in self._sizes:
            return True
        return _magnitude(value, _LARGE_SIZE[dtype.itemsize]) <= limit


@lru_cache(maxsize=CACHE_SIZE)
def _magnitude(value: Expr, size: int) -> int:
    """About the most that a value can be. Distinct sizes are seldom all large, so a product grows
    only as its largest factor does, and as a power where factors share a symbol."""

    def of_product(atoms: Monomial) -> int:
        names = {name for atom in atoms for name in atom.symbols}
        sharing = ([atom for atom in atoms if name in atom.symbols] for name in names)
        return max((math.prod(map(of_atom, group)) for group in sharing), default=1)

    def of_atom(atom: Atom) -> int:
        args = [_magnitude(arg, size) for arg in atom.args]
        match atom.kind:
            case "symbol":
                return size
            case "floordiv":
                return args[0] // (atom.args[1].static or 1) + 1
            case "mod":
                return args[1]
            case "min" if _RANGES.proves(0, from_atom(atom)):
                return min(args)
            case _:
                return max(args)

    return sum(abs(factor) * of_product(atoms) for atoms, factor in value.terms.items())


_GROWING = ap.AddOp | ap.SubOp | ap.MulOp | ap.CastOp | ap.ReduceOp | ap.ScanOp
_FOLLOWED = ap.ViewOp | ap.ConcatOp | ap.AddOp | ap.SubOp | ap.MulOp | ap.CastOp


def _sees_wrapping(op: ap.Primitive) -> bool:
    if isinstance(op, ap.CastOp):
        return op.dtype.kind != "i" or op.dtype.itemsize > dtype_of(op.operands[0]).itemsize
    return isinstance(op, ap.FloorDivOp | ap.MaxOp | ap.FmaxOp | ap.MinOp | ap.ComparisonOp)


def _is_scaled(value: Expr) -> bool:
    """Whether it multiplies a size. A sum of a few sizes is no larger than a tensor may be."""
    return any(
        len(atoms) > 1 or abs(factor) > (1 if atoms else _LARGE_SIZE[4])
        for atoms, factor in value.terms.items()
    )


def _is_remainder(op: object) -> bool:
    """x - x // y * y, which is small even where its parts are too large to be sizes."""
    multiple = op.operands[1].owner if isinstance(op, ap.SubOp) else None
    return isinstance(multiple, ap.MulOp) and isinstance(multiple.operands[0].owner, ap.FloorDivOp)


def _is_few(value: SSAValue) -> bool:
    shape = static_shape(value)
    return shape is not None and math.prod(shape) <= MAX_RANK and dtype_of(value) in (INT32, INT64)


def _array(elements: Sequence[Any], dtype: DType, shape: tuple[int, ...]) -> Array:
    plain = [e.offset if isinstance(e, Expr) and not e.symbols else e for e in elements]
    is_symbolic = any(isinstance(element, Expr | _Fraction) for element in plain)
    return np.array(plain, object if is_symbolic else dtype).reshape(shape)


def _symbolic(op: ap.Primitive, operands: list[Array]) -> list[Any]:
    if isinstance(op, ap.GatherOp | ap.ScatterOp) and operands[1].dtype == object:
        return [None]
    replaces = isinstance(op, ap.ScatterOp) and op.update == "replace"
    sums = isinstance(op, ap.ScanOp) and op.dtype.kind == "i" and op.accumulation in ("add", "mul")
    if isinstance(op, ap.ViewOp | ap.ConcatOp | ap.GatherOp) or replaces or sums:
        return list(fold(op, operands).flat)
    if isinstance(op, ap.ReduceOp) and op.dtype.kind == "i" and product(op.shape) == 1:
        combine = {"add": total, "mul": product}.get(op.combiner)
        return [combine and combine(operands[0].flat)]
    columns = zip(*(operand.ravel().tolist() for operand in operands), strict=False)
    if isinstance(op, ap.SelectOp):
        return [chosen if condition else otherwise for condition, chosen, otherwise in columns]
    is_narrow = op.dtype.itemsize < 4 and not isinstance(op, ap.ComparisonOp)
    in_floats = "f" in (op.dtype.kind, dtype_of(op.operands[0]).kind)
    if is_narrow or type(op) not in (_FIXED if in_floats else _INTEGER):
        return [None]
    if in_floats:
        return [_in_fixed_point(op, column) for column in columns]
    return [_INTEGER[type(op)](*map(expr, column)) for column in columns]


def _in_fixed_point(op: ap.Primitive, column: tuple[Any, ...]) -> Any:
    if any(isinstance(e, float) and not (abs(e) < 2**24 and e * _ONE % 1 == 0) for e in column):
        return None
    units = [e.units if isinstance(e, _Fraction) else expr(e * _ONE) for e in column]
    result = _FIXED[type(op)](*units)
    if not isinstance(result, Expr):
        return result
    if (whole := divide_exactly(result, expr(_ONE))) is not None:
        return whole
    if op.dtype.kind == "f":
        return _Fraction(result) if result.symbols else result.offset / _ONE
    return _RANGES.simplify(maximum(result, 0) // _ONE - maximum(-result, 0) // _ONE)
