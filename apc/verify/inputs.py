"""Inputs to verify a model on, where the user gives none."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import numpy as np
from numpy.typing import ArrayLike

from ap_dialects.tensors import Array, DType, kind_of
from apc.model import Model
from apc.runtime.errors import InputError
from apc.runtime.image import LoadedImage
from apc.runtime.plan import Plan
from apc.tools.sizes import value_of

_LENGTHS = (64, 48, 32, 96, 128, 224, 256, 320, *range(1, 513))
_FEW = 16
_TRIES = 4


def run_on_some_input(
    model: Model, given: Mapping[str, ArrayLike], shapes: Mapping[str, Sequence[int]], runs: int
) -> tuple[dict[str, Array], list[list[Array]]]:
    """The first feed that the model accepts, in its own types, and the outputs of each run."""
    names = [spec.name for spec in model.inputs]
    for name in shapes:
        if name in given or name not in names:
            raise InputError(f"'{name}' is not an input that still needs a shape")
    choices = list(_choices(model, {**shapes, **{k: _shape(k, x) for k, x in given.items()}}))
    plan = Plan(model.interface, LoadedImage(model.variant.host_image()))
    state = [spec.initial_shape for spec in model.interface.state]
    fitting = (choice for choice in choices if plan.accepts([*map(tuple, choice.values()), *state]))
    refusals: list[InputError] = []
    for choice in list(islice(fitting, _TRIES)) or choices[:1]:
        rng = np.random.default_rng(0)
        missing = [spec for spec in model.inputs if spec.name not in given]
        feed = {**given, **{s.name: _drawn(rng, choice[s.name], s.dtype) for s in missing}}
        session = model.session()
        try:
            outputs = [session.run(feed) for _ in range(runs)]
        except InputError as error:
            refusals.append(error)
        else:
            return {s.name: np.asarray(feed[s.name], s.dtype) for s in model.inputs}, outputs
    if len(choices) == 1:
        raise refusals[0]
    raise InputError(f"no made-up input suits the model, so give shapes or data: {refusals[0]}")


def _shape(name: str, value: ArrayLike) -> Sequence[int]:
    try:
        return np.shape(value)
    except ValueError as error:
        raise InputError(f"input '{name}' cannot be made an array: {error}") from None


def _choices(
    model: Model, known: Mapping[str, Sequence[int]]
) -> Iterator[dict[str, Sequence[int]]]:
    """A size that is free is 2 or 1 on a first axis, and one length on all others."""
    fixed = {
        size: actual
        for spec in model.inputs
        for size, actual in zip(spec.shape, known.get(spec.name, ()), strict=False)
    }
    seen: list[dict[str, Sequence[int]]] = []
    for length, batch in product(_LENGTHS, (2, 1)):
        values: dict[str, int] = {}
        for spec in model.inputs:
            for axis, size in enumerate(spec.shape):
                if isinstance(size, str) and size.isidentifier():
                    values.setdefault(size, fixed.get(size, length if axis else batch))
        choice = {
            spec.name: known[spec.name]
            if spec.name in known
            else [value_of(size, values) for size in spec.shape]
            for spec in model.inputs
        }
        if choice not in seen:
            seen.append(choice)
            yield choice


def _drawn(rng: np.random.Generator, shape: Sequence[int], dtype: DType) -> Array:
    """Integers are 0 or 1, which any table holds. A few floats may be scales, so are positive."""
    try:
        if kind_of(dtype) != "f":
            return rng.integers(0, 2, shape).astype(dtype)
        numbers = rng.standard_normal(shape)
        return np.asarray(np.abs(numbers) + 0.5 if numbers.size <= _FEW else numbers, dtype)
    except (MemoryError, OverflowError, ValueError):
        raise InputError(f"cannot make an input of the shape {list(shape)}") from None
