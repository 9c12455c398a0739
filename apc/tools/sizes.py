"""The values of the sizes that an interface has as text. It imports xDSL, and no run needs it."""

from collections.abc import Mapping, Sequence

from ap_dialects.expr.evaluation import evaluate
from ap_dialects.expr.parsing import parse_size
from apc.runtime.interface import Interface


def value_of(size: int | str, symbols: Mapping[str, int]) -> int:
    return int(evaluate(parse_size(str(size)), symbols))


def symbol_values(interface: Interface, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """For the shapes of inputs that fit the model."""
    values = {
        str(size): actual
        for spec, shape in zip(interface.inputs, shapes, strict=True)
        for size, actual in zip(spec.shape, shape, strict=True)
        if size in interface.symbols
    }
    for symbol, size in interface.definitions.items():
        values[symbol] = value_of(size, values)
    return values
