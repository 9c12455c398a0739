"""Gives a variable one form on both paths that meet after a branch, or at the head of a loop."""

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
        """Paddle stands one constant in for a Python variable that has no value yet."""
        if (tensor := self.tensor) is None:
            return True
        return product(shape_of(tensor)) == 1 and self.scope.inference.elements(tensor) is not None


def are_alike(a: SSAValue, b: SSAValue) -> bool:
    return dtype_of(a) == dtype_of(b) and len(shape_of(a)) == len(shape_of(b))


def agree(
    context: MappingContext, sides: tuple[Side, Side], known: Collection[str]
) -> list[Variable]:
    """`known` are the symbols that have values on both paths. A variable that needs no change is
    returned as it is."""
    if any(isinstance(side.variable, Listed | Packed) for side in sides):
        return _as_arrays(context, sides, known)
    a, b = (side.tensor for side in sides)
    if a is not None and b is not None and are_alike(a, b):
        fits = [True, True]
    elif a and b and dtype_of(a) == dtype_of(b) and product((*shape_of(a), *shape_of(b))) == 1:
        with context.inside(sides[0].scope):  # older versions had no rank 0
            a, fits = (
                context.emit(pd_op.ReshapeOp, a, context.integers([1] * len(shape_of(b)))),
                [True, True],
            )
    elif b is not None and sides[0].is_placeholder:
        a, fits = _stand_in(context, sides[0].scope, b, known), [False, True]
    elif a is not None and sides[1].is_placeholder:
        b, fits = _stand_in(context, sides[1].scope, a, known), [True, False]
    else:
        kinds = (f"{dtype_of(v)} {format_shape(shape_of(v))}" for v in (a, b) if v is not None)
        raise Unsupported(f"it is {' or '.join(kinds)}, but must have one type and rank")
    if all(fits) and not any(isinstance(side.variable, Maybe) for side in sides):
        return [a, b]
    return list(map(_flagged, [context] * 2, sides, (a, b), fits))


def _flagged(context: MappingContext, side: Side, value: SSAValue, fits: bool) -> Maybe:
    if fits and isinstance(side.variable, Maybe):
        return side.variable if value is side.tensor else Maybe(value, side.variable.is_set)
    with context.inside(side.scope):
        return Maybe(value, context.add(ap.SplatOp(fits, [], BOOL)).result)


def _stand_in(
    context: MappingContext, scope: Scope, like: SSAValue, known: Collection[str]
) -> SSAValue:
    sizes = [s if is_known(s, known) and Ranges().proves(0, s) else 0 for s in shape_of(like)]
    with context.inside(scope):
        return context.add(ap.SplatOp(0, sizes, dtype_of(like))).result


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
