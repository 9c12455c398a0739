"""Inputs as they come, and what to say when they cannot be used."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from apc.runtime.errors import InputError
from apc.runtime.interface import TensorSpec
from apc.runtime.memory import Array


def wrong_names(specs: Sequence[TensorSpec], feed: object) -> InputError:
    wanted = ", ".join(f"'{spec.name}'" for spec in specs) or "none"
    if not isinstance(feed, Mapping):
        return InputError(f"expected a dict from input names to arrays; the inputs are {wanted}")
    given = ", ".join(map(repr, cast(Mapping[object, object], feed))) or "none"
    return InputError(f"the model's inputs are {wanted}, but was given {given}")


def check_names(specs: Sequence[TensorSpec], feed: Mapping[str, Any] | None) -> None:
    if not isinstance(feed, Mapping) or set(feed) != {spec.name for spec in specs}:
        raise wrong_names(specs, feed)


def wrong_dtype(spec: TensorSpec, given: object, way_out: str = "") -> InputError:
    return InputError(
        f"input '{spec.name}' has dtype {given}, but the model needs {spec.dtype}{way_out}"
    )


def too_large(
    specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]], memory: str = "memory"
) -> InputError:
    given = ", ".join(f"'{spec.name}' {shape}" for spec, shape in zip(specs, shapes, strict=True))
    return InputError(f"there is not enough {memory} for the inputs {given}")


def as_input(spec: TensorSpec, value: Any) -> Array:
    """An aligned, C-contiguous array of the model's dtype, which is a copy only if it has to be."""
    try:
        by_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array_interface__")
        array: Array = np.from_dlpack(value) if by_dlpack else np.asarray(value)
        both_integers = array.dtype.kind in "iu" and spec.dtype.kind in "iu"
        untyped = array.size == 0 and isinstance(value, list | tuple)  # NumPy calls [] float64
        if not (both_integers or untyped or _same_kind(array.dtype, spec.dtype)):
            raise wrong_dtype(spec, array.dtype)
        converted = np.require(array, spec.dtype, ["C", "A"])
    except (BufferError, MemoryError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"input '{spec.name}' cannot be made a {spec.dtype} array: {error}"
        ) from None
    if both_integers and array.size and not np.can_cast(array.dtype, spec.dtype):
        limits = np.iinfo(spec.dtype)
        if int(array.min()) < limits.min or int(array.max()) > limits.max:
            raise InputError(
                f"input '{spec.name}' holds {array.dtype} values that do not fit {spec.dtype}"
            )
    return converted


def _same_kind(given: np.dtype[Any], needed: np.dtype[Any]) -> bool:
    return np.can_cast(_known_to_numpy(given), _known_to_numpy(needed), "same_kind")


def _known_to_numpy(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy does not count bfloat16 among the floats."""
    return np.dtype("float32") if dtype.name == "bfloat16" else dtype
