"""What a compiled model takes and gives. Sizes are Python expressions in the symbols S0, S1, ..."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    """A size that depends on the inputs is an expression, such as "(S1 + 3) // 4"."""

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} [{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Condition:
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
        return tests.get(self.relation, f"(size := {left}) == 1 or {right} in (size, 1)")


@dataclass(frozen=True)
class Launch:
    kernel: str
    ops: list[str]
    """The Paddle ops that it computes."""
    flops: str
    bytes: str
    """Of the operands and results. A fusion's last launch has its work, and the others have 0."""


@dataclass(frozen=True)
class Interface:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    symbols: tuple[str, ...]
    conditions: tuple[Condition, ...]
    arena_bytes: str
    launches: tuple[Launch, ...]
    failures: tuple[str, ...]

    @staticmethod
    def parse(text: str) -> "Interface":
        def specs(entries: Any) -> tuple[TensorSpec, ...]:
            return tuple(
                TensorSpec(
                    e["name"],
                    np.dtype(e["dtype"]),
                    tuple(int(s) if s.isdigit() else s for s in e["shape"]),
                )
                for e in entries
            )

        fields = json.loads(text)
        return Interface(
            specs(fields["inputs"]),
            specs(fields["outputs"]),
            tuple(fields["symbols"]),
            tuple(Condition(**entry) for entry in fields["conditions"]),
            fields["arena_bytes"],
            tuple(Launch(**entry) for entry in fields["launches"]),
            tuple(fields["failures"]),
        )
