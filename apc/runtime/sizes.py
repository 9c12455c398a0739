"""From the shapes of the inputs to every size that a run needs.

This is done in Python's unbounded integers, before native code runs, so no size can overflow.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from apc.runtime.errors import InputError
from apc.runtime.interface import Condition, Interface, TensorSpec

Shape: TypeAlias = tuple[int, ...]

MAX_ELEMENTS = 2**40
"""For an input, counting a size of 0 as 1."""
_SEARCH = 256
"""How far from a wrong size to look for one that would do."""


def _broadcast(*sizes: int) -> int:
    for size in sizes:
        if size != 1:
            return size
    return 1


def _varies(size: int) -> int:
    return int(size != 1)


_FUNCTIONS = {"broadcast": _broadcast, "varies": _varies}


def _tuple(items: Sequence[object]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _output_shape(number: int, spec: TensorSpec) -> str:
    if spec.is_late:
        return "()"
    return f"_outputs[{number}].squeeze" * bool(spec.squeezed) + f"({_tuple(spec.shape)})"


def compile_sizer(interface: Interface, threads: int) -> Callable[..., tuple[Any, Any, int] | None]:
    """A function of the input shapes that gives the symbols' values, the outputs' shapes and the
    arena's size, or None if the shapes do not fit. Its source holds only numbers and symbols, never
    a model's names. No symbol starts with an underscore."""
    parameters = [f"_shape{number}" for number in range(len(interface.inputs))]
    lines, tests, bound = list[str](), list[str](), set(interface.definitions)
    for parameter, spec in zip(parameters, interface.inputs, strict=True):
        names: list[str] = []
        for axis, size in enumerate(spec.shape):
            if size in interface.symbols and size not in bound:
                bound.add(str(size))
                names.append(str(size))
            else:
                names.append(f"{parameter}_{axis}")
                tests.append(f"{names[-1]} == {size}")
        lines.append(f"if _len({parameter}) != {len(names)}: return None")
        lines.append(f"{_tuple(names)} = {parameter}")
        if names:
            tests.append(f"{' * '.join(f'({name} or 1)' for name in names)} <= {MAX_ELEMENTS}")
    lines += [f"{symbol} = {size}" for symbol, size in interface.definitions.items()]
    tests += [condition.test for condition in interface.conditions]
    lines += [f"if not ({test}): return None" for test in tests]
    outputs = _tuple([_output_shape(*numbered) for numbered in enumerate(interface.outputs)])
    lines.append(f"return {_tuple(interface.symbols)}, {outputs}, {interface.arena_bytes}")
    scope: dict[str, Any] = {
        **_FUNCTIONS,
        "_len": len,
        "_outputs": interface.outputs,
        "threads": threads,
    }
    exec("\n    ".join([f"def sizer({', '.join(parameters)}):", *lines]), scope)
    return scope["sizer"]


NEEDS = {
    "equals": "needs two sizes to be equal, and they would be {} and {}",
    "at_least": "would get a size of {}, and needs at least {}",
    "broadcasts_with": "would have to broadcast the sizes {} and {}",
}


class _Place(NamedTuple):
    spec: TensorSpec
    shape: Shape
    axis: int


def first_places(interface: Interface) -> dict[str, tuple[int, int]]:
    """The input and the axis where each symbol first appears."""
    places: dict[str, tuple[int, int]] = {}
    for number, spec in enumerate(interface.inputs):
        for axis, size in enumerate(spec.shape):
            if size in interface.symbols and size not in interface.definitions:
                places.setdefault(str(size), (number, axis))
    return places


def _places(interface: Interface, shapes: Sequence[Shape]) -> dict[str, _Place]:
    return {
        symbol: _Place(interface.inputs[number], shapes[number], axis)
        for symbol, (number, axis) in first_places(interface).items()
    }


def symbol_values(interface: Interface, shapes: Sequence[Shape]) -> dict[str, int]:
    places = _places(interface, shapes).items()
    return _with_definitions(interface, {symbol: p.shape[p.axis] for symbol, p in places})


def _with_definitions(interface: Interface, values: dict[str, int]) -> dict[str, int]:
    for symbol, size in interface.definitions.items():
        values = values | {symbol: evaluate(size, values)}
    return values


def evaluate(expression: str, values: dict[str, int]) -> int:
    return eval(expression, dict(_FUNCTIONS), dict(values))


def compile_expressions(
    symbols: Sequence[str], expressions: Sequence[object]
) -> Callable[..., tuple[int, ...]]:
    """A function of the symbols' values that gives the value of each expression."""
    return eval(f"lambda {', '.join(symbols)}: {_tuple(expressions)}", dict(_FUNCTIONS))


def explain(interface: Interface, shapes: Sequence[Shape]) -> InputError:
    """Why shapes do not fit."""
    given = list(zip(interface.inputs, shapes, strict=True))
    for spec, shape in given:
        if len(shape) != len(spec.shape):
            return _misfit(spec, shape, f"the model needs rank {len(spec.shape)}: {spec}")
        if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
            return _misfit(spec, shape, "the limit is 2**40 elements")
    places, values = _places(interface, shapes), symbol_values(interface, shapes)
    for spec, shape in given:
        for axis, (size, actual) in enumerate(zip(spec.shape, shape, strict=True)):
            if actual != (needed := evaluate(str(size), values)):
                other = places.get(str(size))
                like = f", like axis {other.axis} of {other.spec.label}" if other else f": {spec}"
                return _misfit(spec, shape, f"the model needs axis {axis} to be {needed}{like}")
    return _broken_condition(interface, places, values)


def _misfit(spec: TensorSpec, shape: Shape, reason: str) -> InputError:
    return InputError(f"{spec.label} has shape {shape}, but {reason}")


def _broken_condition(
    interface: Interface, places: dict[str, _Place], values: dict[str, int]
) -> InputError:
    broken = next(c for c in interface.conditions if not evaluate(c.test, values))
    names = _names(interface, broken)
    involved = {symbol: place for symbol, place in places.items() if symbol in names}
    subjects = dict.fromkeys(f"{p.spec.label} has shape {p.shape}" for p in involved.values())
    need = NEEDS[broken.relation].format(
        evaluate(broken.left, values), evaluate(broken.right, values)
    )
    message = f"{' and '.join(subjects)}, but {broken.origin} {need}."
    for symbol, place in involved.items():
        if place.spec.is_state:
            continue
        if fitting := " or ".join(map(str, _nearest(interface, values, symbol))):
            way_out = f"For axis {place.axis} of '{place.spec.name}', {fitting} would do."
            return InputError(f"{message} {way_out}")
    return InputError(message)


def _names(interface: Interface, condition: Condition) -> set[str]:
    """The symbols that a condition depends on, through definitions too."""
    names = set(re.findall(r"\w+", f"{condition.left} {condition.right}"))
    for symbol, size in reversed(interface.definitions.items()):
        names.update(re.findall(r"\w+", size) if symbol in names else ())
    return names


def _nearest(interface: Interface, values: dict[str, int], symbol: str) -> list[int]:
    """The closest values below and above that meet every condition on a symbol."""
    relevant = (c for c in interface.conditions if symbol in _names(interface, c))
    test = " and ".join(f"({condition.test})" for condition in relevant)

    def fits(value: int) -> bool:
        try:
            return bool(evaluate(test, _with_definitions(interface, values | {symbol: value})))
        except ZeroDivisionError:
            return False

    given = values[symbol]
    sides = range(given - 1, max(given - _SEARCH, 1), -1), range(given + 1, given + _SEARCH)
    return [found for side in sides if (found := next(filter(fits, side), None)) is not None]
