"""What a compiled model takes and gives.

Sizes are text in Python's syntax, in the symbols S0, S1, ... or the names that the user gave them.
They are only for display: a run gets its sizes from the model's own code.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from apc.runtime.errors import InputError
from apc.runtime.memory import Array

_RELATIONS = {
    "equals": "{} equals {}",
    "at_least": "{} is at least {}",
    "broadcasts_with": "{} equals {}, or either is 1",
}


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
        if not self.squeezed:
            return tuple(shape)
        return tuple(n for axis, n in enumerate(shape) if n != 1 or axis not in self.squeezed)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} [{', '.join(map(str, self.shape))}]"


class Condition(NamedTuple):
    left: str
    relation: str
    right: str
    origin: str

    def __str__(self) -> str:
        return _RELATIONS[self.relation].format(self.left, self.right)


class Launch(NamedTuple):
    kernel: str
    ops: list[str]
    """The Paddle ops that it computes."""
    flops: str
    bytes: str
    """Of the operands and results. A fusion's last launch has its work, and the others have 0."""

    @property
    def ends_fusion(self) -> bool:
        """False too where the work depends on the data, and so is not stated."""
        return self.bytes != "0"


class Message(NamedTuple):
    """A text with values in it, which the model's code leaves in an array of words."""

    parts: Sequence[str]
    """A value goes between each and the next."""
    word: int
    """Where the first value is. The others follow it."""

    def format(self, words: Array) -> str:
        return with_values(self.parts, words[self.word :][: len(self.parts) - 1].tolist())


def with_values(parts: Sequence[str], values: Iterable[int]) -> str:
    first, *rest = parts
    return first + "".join(f"{value}{part}" for value, part in zip(values, rest, strict=False))


class Check(NamedTuple):
    """Of the inputs' shapes."""

    message: Message
    """What follows "but". Its values are in the plan."""
    holds: int
    """The word of the plan that says whether it does."""
    inputs: Sequence[int]
    """Those whose shapes the message starts with."""
    axes: Sequence[tuple[int, int]]
    """For a condition, each input and axis that the user could change to meet it."""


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
    state: tuple[StateSpec, ...]
    symbols: tuple[str, ...]
    definitions: dict[str, str]
    """The symbols that no input gives, each computed from earlier ones."""
    conditions: tuple[Condition, ...]
    arena_bytes: str
    launches: tuple[Launch, ...]
    checks: tuple[Check, ...]
    failure_messages: tuple[Message, ...]
    """Their values are in the status."""
    plan_words: int
    status_words: int

    @property
    def public_inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.inputs if not spec.is_state)

    @property
    def public_outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.outputs if not spec.is_state)

    @property
    def failures(self) -> tuple[str, ...]:
        """The ways in which a run can fail, with `?` for each value that the error would show."""
        return tuple("?".join(message.parts) for message in self.failure_messages)

    def error(self, code: int, status: Array) -> InputError:
        """For a run that has failed."""
        return InputError(self.failure_messages[code - 1].format(status))

    @staticmethod
    def parse(text: str) -> "Interface":
        return _Reader(json.loads(text)).interface()


class _Reader:
    def __init__(self, fields: Any) -> None:
        self._fields = fields
        self._state = fields.get("state", ())
        self._names: Mapping[str, str] = fields["names"]

    def interface(self) -> Interface:
        fields = self._fields
        inputs = self._specs(fields["inputs"])
        state = zip((spec for spec in inputs if spec.is_state), self._state, strict=True)
        definitions = fields["definitions"].items()
        return Interface(
            inputs=inputs,
            outputs=self._specs(fields["outputs"]),
            state=tuple(StateSpec(spec, tuple(e["shape"]), e["weight"]) for spec, e in state),
            symbols=tuple(map(self._named, fields["symbols"])),
            definitions={self._named(symbol): self._named(size) for symbol, size in definitions},
            conditions=tuple(map(self._condition, fields["conditions"])),
            arena_bytes=self._named(fields["arena_bytes"]),
            launches=tuple(map(self._launch, fields["launches"])),
            checks=tuple(map(_check, fields["checks"])),
            failure_messages=tuple(map(_message, fields["failures"])),
            plan_words=int(fields["plan_words"]),
            status_words=int(fields["status_words"]),
        )

    def _named(self, size: str) -> str:
        """With the user's names for the symbols."""
        if not self._names:
            return size
        return re.sub(r"\w+", lambda word: self._names.get(word[0], word[0]), size)

    def _specs(self, entries: Any) -> tuple[TensorSpec, ...]:
        first_state = len(entries) - len(self._state)
        return tuple(
            TensorSpec(
                entry["name"],
                named_dtype(entry["dtype"]),
                tuple(int(s) if s.isdigit() else self._named(s) for s in entry["shape"]),
                entry.get("is_late", False),
                tuple(entry.get("squeezed", ())),
                is_state=number >= first_state,
            )
            for number, entry in enumerate(entries)
        )

    def _condition(self, entry: Any) -> Condition:
        left, right = self._named(entry["left"]), self._named(entry["right"])
        return Condition(left, entry["relation"], right, entry["origin"])

    def _launch(self, entry: Any) -> Launch:
        work = self._named(entry["flops"]), self._named(entry["bytes"])
        return Launch(entry["kernel"], entry["ops"], *work)


def _message(entry: Any) -> Message:
    return Message(entry["text"], entry["values"])


def _check(entry: Any) -> Check:
    axes = [(number, axis) for number, axis in entry["axes"]]
    return Check(_message(entry), entry["holds"], entry["inputs"], axes)
