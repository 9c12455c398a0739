"""What a compiled model takes and gives. Sizes are Python expressions in the symbols S0, S1, ...,
or in the names that the user gave them."""

import json
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from apc.runtime.errors import InputError
from apc.runtime.memory import Array

_SHOWN = 2
"""The words that the status has for each failure's values."""


def named_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import_module("ml_dtypes")  # which teaches NumPy the name
    return np.dtype(name)


class TensorSpec(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    """A size that depends on the inputs is an expression, such as "(S1 + 3) // 4"."""
    is_late: bool = False
    """For an output that the run itself makes room for. Its sizes may use symbols that depend on
    the data."""
    squeezed: tuple[int, ...] = ()
    """The axes that an output loses where they are 1."""
    is_state: bool = False

    @property
    def label(self) -> str:
        """What messages call an input."""
        return f"{'state' if self.is_state else 'input'} '{self.name}'"

    def squeeze(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(n for axis, n in enumerate(shape) if n != 1 or axis not in self.squeezed)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} [{', '.join(map(str, self.shape))}]"


class Condition(NamedTuple):
    left: str
    relation: str
    right: str
    origin: str

    def __str__(self) -> str:
        return {
            "equals": "{} equals {}",
            "at_least": "{} is at least {}",
            "broadcasts_with": "{} equals {}, or either is 1",
        }[self.relation].format(self.left, self.right)


class Launch(NamedTuple):
    kernel: str
    ops: list[str]
    """The Paddle ops that it computes."""
    flops: str
    bytes: str
    """Of the operands and results. A fusion's last launch has its work, and the others have 0."""


class Check(NamedTuple):
    """Of the inputs' shapes."""

    text: Sequence[str]
    """Its two sides go between the parts."""
    inputs: Sequence[int]
    """Those whose shapes the message starts with."""
    axes: Sequence[tuple[int, int]]
    """For a condition, each input and axis that the user could change to meet it."""


def with_values(text: Sequence[str], values: Sequence[int]) -> str:
    return text[0] + "".join(
        f"{value}{part}" for value, part in zip(values, text[1:], strict=False)
    )


class StateSpec(NamedTuple):
    """A tensor that lasts from one run to the next."""

    input: TensorSpec
    initial_shape: tuple[int, ...]
    weight: int
    """The one that is its initial value."""


class Interface(NamedTuple):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    """Both are as the code has them, so both end with the state."""
    symbols: tuple[str, ...]
    definitions: dict[str, str]
    """The symbols that no input gives, each computed from earlier ones."""
    conditions: tuple[Condition, ...]
    arena_bytes: str
    launches: tuple[Launch, ...]
    checks: tuple[Check, ...]
    failures: tuple[Sequence[str], ...]
    """The text of each way in which a run can fail."""
    state: tuple[StateSpec, ...]
    plan_words: int

    @property
    def status_words(self) -> int:
        return 1 + _SHOWN * len(self.failures)

    def error(self, code: int, status: Array) -> InputError:
        """For a run that has failed."""
        shown = status[1 + _SHOWN * (code - 1) :][:_SHOWN].tolist()
        return InputError(with_values(self.failures[code - 1], shown))

    @property
    def public_inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.inputs if not spec.is_state)

    @property
    def public_outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.outputs if not spec.is_state)

    @staticmethod
    def parse(text: str) -> "Interface":
        fields = json.loads(text)

        names = fields["names"]
        state = fields.get("state", [])

        def named(size: str) -> str:
            return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size) if names else size

        def specs(entries: Any) -> tuple[TensorSpec, ...]:
            return tuple(
                TensorSpec(
                    e["name"],
                    named_dtype(e["dtype"]),
                    tuple(int(s) if s.isdigit() else named(s) for s in e["shape"]),
                    e.get("is_late", False),
                    tuple(e.get("squeezed", ())),
                    number >= len(entries) - len(state),
                )
                for number, e in enumerate(entries)
            )

        inputs = specs(fields["inputs"])
        return Interface(
            inputs,
            specs(fields["outputs"]),
            tuple(map(named, fields["symbols"])),
            {named(symbol): named(size) for symbol, size in fields["definitions"].items()},
            tuple(
                Condition(named(e["left"]), e["relation"], named(e["right"]), e["origin"])
                for e in fields["conditions"]
            ),
            named(fields["arena_bytes"]),
            tuple(
                Launch(e["kernel"], e["ops"], named(e["flops"]), named(e["bytes"]))
                for e in fields["launches"]
            ),
            tuple(
                Check(e["text"], e["inputs"], list(map(tuple, e["axes"]))) for e in fields["checks"]
            ),
            tuple(fields["failures"]),
            tuple(
                StateSpec(spec, tuple(e["shape"]), e["weight"])
                for spec, e in zip(inputs[len(inputs) - len(state) :], state, strict=True)
            ),
            int(fields["plan_words"]),
        )
