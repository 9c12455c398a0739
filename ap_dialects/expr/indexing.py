"""Index maps: tuples of expressions in the coordinates `i0, i1, ...` of a shape."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from ap_dialects.expr import (
    CACHE_SIZE,
    Atom,
    Expr,
    Int,
    Role,
    ceil_div,
    divide_exactly,
    expr,
    product,
    symbol,
    total,
)
from ap_dialects.ranges import Ranges

Shape: TypeAlias = tuple[Expr, ...]
Index: TypeAlias = tuple[Expr, ...]

MAX_WEIGHT = 128
"""Views are composed, and fused, only up to this `weight`. Past it their data go through memory."""
_MAX_UNSIMPLIFIED = 8 * MAX_WEIGHT


def exprs(values: Iterable[Int]) -> tuple[Expr, ...]:
    return tuple([value if isinstance(value, Expr) else expr(value) for value in values])


@cache
def axis_name(axis: int) -> str:
    return Role.COORDINATE.name_of(axis)


@lru_cache(maxsize=CACHE_SIZE)
def is_coordinate(name: str) -> bool:
    return Role.of(name) is Role.COORDINATE


@cache
def coordinates(rank: int) -> Index:
    return tuple(symbol(axis_name(axis)) for axis in range(rank))


def axis_names(rank: int) -> list[str]:
    return [axis_name(axis) for axis in range(rank)]


def check_coordinates(values: Index, rank: int) -> None:
    used = {name for value in values for name in value.symbols if is_coordinate(name)}
    if unknown := used.difference(axis_names(rank)):
        raise VerifyException(f"there is no coordinate {', '.join(sorted(unknown))}")


def identity(shape: Shape) -> Index:
    """Each element's own index, in simplest form: 0 along an axis of size 1."""
    return _identity(tuple(shape))


@lru_cache(maxsize=CACHE_SIZE)
def _identity(shape: Shape) -> Index:
    pairs = zip(coordinates(len(shape)), shape, strict=True)
    return tuple(expr(0) if size == 1 else coordinate for coordinate, size in pairs)


def replaced(values: Sequence[Expr], axis: int, value: Int) -> tuple[Expr, ...]:
    result = list(values)
    result[axis] = expr(value)
    return tuple(result)


def ranges_of(shape: Shape) -> Ranges:
    return Ranges({axis_name(axis): (expr(0), size - 1) for axis, size in enumerate(shape)})


def at(value: Expr, index: Sequence[Int]) -> Expr:
    """`value` with its coordinates replaced by `index`."""
    return value.substitute({axis_name(axis): part for axis, part in enumerate(index)})


@lru_cache(maxsize=CACHE_SIZE)
def compose(outer: Index, inner: Index, shape: Shape) -> Index:
    """`outer` taken at `inner`, which is in the coordinates of `shape`; simplified."""
    ranges = ranges_of(shape)
    inner = tuple(at(part, identity(shape)) for part in inner)
    return tuple(ranges.simplify(at(part, inner)) for part in outer)


@lru_cache(maxsize=CACHE_SIZE)
def weight(index: Index) -> int:
    """How complex an index is: the coordinates in its longest part, each doubled by every function
    around it. Before it is simplified, a composition weighs at most the product of the weights."""

    def of(value: Expr) -> int:
        atoms = (atom for monomial in value.terms for atom in monomial)
        indices = (atom for atom in atoms if any(map(is_coordinate, atom.symbols)))
        return sum(2 * sum(map(of, atom.args)) if atom.args else 1 for atom in indices)

    return max([1, *map(of, index)])


def stays_light(outer: int, inner: int) -> bool:
    """Whether indices of these weights may be composed, even if nothing simplifies."""
    return outer * inner <= max(MAX_WEIGHT, outer, inner)


def compose_if_light(outer: Index, inner: Index, shape: Shape) -> Index | None:
    """As `compose`, or None if the result would be too heavy. That can double with each step."""
    weights = weight(outer), weight(inner)
    if stays_light(*weights):
        return compose(outer, inner, shape)
    if math.prod(weights) > _MAX_UNSIMPLIFIED:
        return None
    composed = compose(outer, inner, shape)
    return composed if weight(composed) <= max(MAX_WEIGHT, *weights) else None


def simplified(index: Sequence[Int], shape: Shape) -> Index:
    return compose(exprs(index), identity(shape), shape)


def flatten(index: Sequence[Int], shape: Sequence[Int]) -> Expr:
    """The row-major offset of an element."""
    offset = expr(0)
    for part, size in zip(index, shape, strict=True):
        offset = offset * size + part
    return offset


def unflatten(offset: Expr, shape: Sequence[Int]) -> Index:
    if any(size == 0 for size in shape):
        return exprs([0] * len(shape))
    index: list[Expr] = []
    for axis in reversed(range(len(shape))):
        outermost = all(size == 1 for size in shape[:axis]) and shape[axis] != 1
        index.append(offset if outermost else offset % shape[axis])
        offset //= shape[axis]
    return tuple(reversed(index))


@lru_cache(maxsize=CACHE_SIZE)
def offset_of(index: Index, source: Shape, shape: Shape) -> Expr:
    """Where in a buffer of shape `source` the element of `shape` with that index lies."""
    return ranges_of(shape).simplify(flatten(index, source))


@lru_cache(maxsize=CACHE_SIZE)
def reshape_index(source: Shape, shape: Shape) -> Index:
    """Only the axes that a reshape merges or splits pay for a division."""
    own = identity(shape)
    index: list[Expr] = []
    done = 0
    for end in range(1, len(shape)):
        start = len(index)
        size = product(shape[done:end])
        stops = (s for s in range(start, len(source) + 1) if product(source[start:s]) == size)
        if (stop := next(stops, None)) is not None:
            index += unflatten(flatten(own[done:end], shape[done:end]), source[start:stop])
            done = end
    index += unflatten(flatten(own[done:], shape[done:]), source[len(index) :])
    return simplified(index, shape)


@lru_cache(maxsize=CACHE_SIZE)
def invert(index: Index, source: Shape, shape: Shape) -> Index | None:
    """For a view that only moves elements (any mix of reshapes and transposes), where each
    element of `source` goes. Such a view permutes the digits of a mixed-radix number."""
    if product(source) != product(shape) or product(shape) == 0:
        return None
    strides: dict[Atom, Expr] = {}
    names = ranges_of(shape).bounds.keys()
    for monomial, factor in offset_of(index, source, shape).terms.items():
        digits = [atom for atom in monomial if not names.isdisjoint(atom.symbols)]
        if len(digits) != 1:
            return None
        stride = Expr({tuple(atom for atom in monomial if atom not in digits): factor})
        strides[digits[0]] = strides.get(digits[0], expr(0)) + stride

    offset = flatten(identity(source), source)
    stride = expr(1)
    parts: dict[str, dict[Expr, tuple[Expr, Expr]]] = {name: {} for name in names}
    while strides:
        digit = next((atom for atom, value in strides.items() if value == stride), None)
        if digit is None or (place := _place_of(digit, shape)) is None:
            return None
        name, unit, extent = place
        del strides[digit]
        value = offset // stride % extent if strides else offset // stride
        parts[name][unit] = value, extent
        stride *= extent

    inverse: list[Expr] = []
    for size, digits in zip(shape, parts.values(), strict=True):
        unit = expr(1)
        values: list[Expr] = []
        while unit in digits:
            value, extent = digits.pop(unit)
            values.append(value * unit)
            unit *= extent
        if unit != size or digits:
            return None
        inverse.append(total(values))
    return simplified(inverse, source) if stride == product(source) else None


def _place_of(digit: Atom, shape: Shape) -> tuple[str, Expr, Expr] | None:
    """(coordinate, unit, extent) where the digit is coordinate // unit % extent."""
    atom = digit
    unit = expr(1)
    extent = None
    if atom.kind == "mod":
        dividend, extent = atom.args
        atom = dividend.atom
    if atom is not None and atom.kind == "floordiv":
        dividend, unit = atom.args
        atom = dividend.atom
    sizes = {axis_name(axis): size for axis, size in enumerate(shape)}
    if atom is None or atom not in sizes:
        return None
    if extent is None:
        extent = divide_exactly(sizes[atom], unit) or ceil_div(sizes[atom], unit)
    return atom, unit, extent
