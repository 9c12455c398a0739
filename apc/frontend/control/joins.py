"""Where two paths join, after a branch or at the head of a loop, a variable needs one form."""

from collections.abc import Collection
from typing import NamedTuple

from xdsl.ir import SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, product
from ap_dialects.ranges import Ranges
from ap_dialects.tensors import BOOL, dtype_of, format_shape, shape_of
from apc.frontend.context import MappingContext, Scope
from apc.frontend.control.packing import common_element, packed
from apc.frontend.variables import Listed, Maybe, Packed, Variable


class Side(NamedTuple):
    """What a variable holds on one path, and where ops for that path go."""

    scope: Scope
    variable: Variable | None

    @property
    def tensor(self) -> SSAValue | None:
        value = self.variable.value if isinstance(self.variable, Maybe) else self.variable
        return value if isinstance(value, SSAValue) else None

    @property
    def is_placeholder(self) -> bool:
        """Paddle writes a one-element constant for a Python variable that has no value yet."""
        tensor = self.tensor
        if tensor is None:
            return True
        return has_one_element(tensor) and self.scope.inference.elements(tensor) is not None


def has_one_element(value: SSAValue) -> bool:
    return product(shape_of(value)) == 1


def have_same_type_and_rank(a: SSAValue, b: SSAValue) -> bool:
    return dtype_of(a) == dtype_of(b) and len(shape_of(a)) == len(shape_of(b))


def are_scalars_of_one_type(a: SSAValue, b: SSAValue) -> bool:
    """Older versions of Paddle had no rank 0, so such tensors may differ in rank."""
    return dtype_of(a) == dtype_of(b) and has_one_element(a) and has_one_element(b)


def describe(value: SSAValue) -> str:
    return f"{dtype_of(value)} {format_shape(shape_of(value))}"


def unify(
    context: MappingContext, sides: tuple[Side, Side], known: Collection[str]
) -> list[Variable]:
    """The variable on each path, in a form that both have. `known` are the symbols that have values
    on both paths. A variable that needs no change is returned as it is."""
    if any(isinstance(side.variable, Listed | Packed) for side in sides):
        return _as_arrays(context, sides, known)
    first, second = sides
    a, b = first.tensor, second.tensor
    if a is not None and b is not None:
        if have_same_type_and_rank(a, b):
            return _as_tensors(context, sides, [a, b])
        if are_scalars_of_one_type(a, b):
            with context.inside(first.scope):
                a = context.emit(pd_op.ReshapeOp, a, context.integers([1] * context.rank(b)))
            return _as_tensors(context, sides, [a, b])
    if b is not None and first.is_placeholder:
        return [_unset(context, first.scope, b, known), _as_maybe(context, second, b)]
    if a is not None and second.is_placeholder:
        return [_as_maybe(context, first, a), _unset(context, second.scope, a, known)]
    types = " or ".join(describe(value) for value in (a, b) if value is not None)
    raise Unsupported(f"it is {types}, but must have one type and rank")


def _as_tensors(
    context: MappingContext, sides: tuple[Side, Side], values: list[SSAValue]
) -> list[Variable]:
    if any(isinstance(side.variable, Maybe) for side in sides):
        return [_as_maybe(context, side, value) for side, value in zip(sides, values, strict=True)]
    return list(values)


def _as_maybe(context: MappingContext, side: Side, value: SSAValue) -> Maybe:
    if isinstance(side.variable, Maybe):
        return side.variable if value is side.tensor else Maybe(value, side.variable.is_set)
    with context.inside(side.scope):
        return Maybe(value, context.add(ap.SplatOp(True, [], BOOL)).result)


def _unset(context: MappingContext, scope: Scope, like: SSAValue, known: Collection[str]) -> Maybe:
    """For the path that does not assign a variable: zeros, in the other's shape if possible."""
    sizes = [
        size if is_known(size, known) and Ranges().proves(0, size) else 0 for size in shape_of(like)
    ]
    with context.inside(scope):
        zeros = context.add(ap.SplatOp(0, sizes, dtype_of(like))).result
        return Maybe(zeros, context.add(ap.SplatOp(False, [], BOOL)).result)


def _as_arrays(
    context: MappingContext, sides: tuple[Side, Side], known: Collection[str]
) -> list[Variable]:
    if not all(side.is_placeholder for side in sides):
        raise Unsupported("it is a tensor or a tensor array, but must be one of them")
    arrays = [s.variable if isinstance(s.variable, Listed | Packed) else Listed() for s in sides]
    if arrays == [Listed(), Listed()]:
        return list(arrays)
    dtype, shared = common_element(arrays)
    element = tuple(size if size is not None and is_known(size, known) else None for size in shared)
    results: list[Variable] = []
    for side, array in zip(sides, arrays, strict=True):
        with context.inside(side.scope):
            results.append(packed(context, array, dtype, element))
    return results


def is_known(size: Expr, known: Collection[str]) -> bool:
    return all(name in known for name in size.symbols)
