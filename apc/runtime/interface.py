"""What a compiled model takes and gives. Sizes are Python expressions in the symbols S0, S1, ...,
or in the names that the user gave them."""

import json
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from apc.runtime.errors import InputError
from apc.runtime.memory import Array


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

    @property
    def test(self) -> str:
        left, right = self.left, self.right
        tests = {"equals": f"{left} == {right}", "at_least": f"{left} >= {right}"}
        return tests.get(self.relation, f"(_size := {left}) == 1 or {right} in (_size, 1)")


class Launch(NamedTuple):
    kernel: str
    ops: list[str]
    """The Paddle ops that it computes."""
    flops: str
    bytes: str
    """Of the operands and results. A fusion's last launch has its work, and the others have 0."""


class Failure(NamedTuple):
    message: str
    detail: str = ""
    """If there is one, it has a `{}` for each of the two words that the run left in the arena."""
    offset: int = 0
    """Of those words, in bytes."""

    def error(self, read: Callable[[Array, int], object]) -> InputError:
        """`read` fills an array from an offset in the arena."""
        if not self.detail:
            return InputError(self.message)
        read(words := np.empty(2, np.int64), self.offset)
        return InputError(f"{self.message}: {self.detail.format(*words)}")


class StateSpec(NamedTuple):
    """A tensor that lasts from one run to the next."""

    input: TensorSpec
    initial_shape: tuple[int, ...]
    offset: int
    """Of its initial value in the weights, in bytes."""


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
    failures: tuple[Failure, ...]
    state: tuple[StateSpec, ...]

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
        details = {
            e["failure"]: (e["text"], e["offset"]) for e in fields.get("failure_details", [])
        }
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
                Failure(message, *details.get(number, ()))
                for number, message in enumerate(fields["failures"], 1)
            ),
            tuple(
                StateSpec(spec, tuple(e["shape"]), e["offset"])
                for spec, e in zip(inputs[len(inputs) - len(state) :], state, strict=True)
            ),
        )
