"""What a Paddle variable can hold while a program is imported, besides one tensor."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import SSAValue

from ap_dialects.expr import Expr


@dataclass(frozen=True)
class Maybe:
    """A tensor that only some paths through the program assign. Reading it checks `is_set`."""

    value: SSAValue
    is_set: SSAValue


@dataclass(frozen=True)
class Listed:
    """A tensor array whose elements are known one by one."""

    items: tuple[SSAValue, ...] = ()


@dataclass(frozen=True)
class Packed:
    """Any other tensor array: its elements end to end, and a row of sizes for each."""

    data: SSAValue
    shapes: SSAValue
    element: tuple[Expr | None, ...]
    """The sizes that are known to be the same for all."""


Variable: TypeAlias = SSAValue | Maybe | Listed | Packed


def parts_of(variable: Variable) -> list[SSAValue]:
    """The SSA values that a branch yields, or a loop carries, for a variable."""
    match variable:
        case Maybe():
            return [variable.value, variable.is_set]
        case Listed():
            return list(variable.items)
        case Packed():
            return [variable.data, variable.shapes]
        case _:
            return [variable]


def with_parts(variable: Variable, parts: list[SSAValue]) -> Variable:
    match variable:
        case Maybe():
            return Maybe(*parts)
        case Listed():
            return Listed(tuple(parts))
        case Packed():
            return replace(variable, data=parts[0], shapes=parts[1])
        case _:
            return parts[0]
