"""Expressions on NumPy's integers."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ap_dialects.expr import Expr


def _broadcast(a: Any, b: Any) -> Any:
    return cast(Any, np.where(a == 1, b, a))


def _varies(size: Any) -> int:
    return int(size != 1)


_INDEX_FUNCTIONS = {
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": _broadcast,
    "varies": _varies,
}


def evaluate(value: Expr, symbols: Mapping[str, Any]) -> Any:
    """The value of an expression whose symbols are integers or arrays of them."""
    with np.errstate(divide="ignore"):
        return value.evaluate(symbols, _INDEX_FUNCTIONS)
