"""A Paddle program as read from either format, before any op is understood."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend.schema import Declaration

Format = Literal["legacy", "pir"]

MAX_OPS = 200_000
MAX_NESTING = 16


@dataclass(frozen=True)
class Unreadable:
    """An attribute of a kind that no reader knows. It is refused only where it matters, so that a
    model's unsupported ops are named first."""

    kind: str

    @staticmethod
    def or_list(elements: list[Any]) -> Any:
        """A list is unreadable if any of its elements is."""
        return next((e for e in elements if isinstance(e, Unreadable)), elements)

    def __repr__(self) -> str:
        return f"<{self.kind}>"


@dataclass
class SourceOp:
    """Mappers take the attributes and inputs that they understand, and what is left is refused.
    PIR's operands have no names, so their slots are "0", "1", ..."""

    type: str
    number: str
    """Its position, after those of the ops that it is in: `7.0.3`."""
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attributes: dict[str, Any]
    blocks: list[list["SourceOp"]] = field(default_factory=list[list["SourceOp"]])
    """The two branches of an `if`, or the body of a `while`. They assign variables, and both read
    the variable in the slot `Cond`."""

    def __post_init__(self) -> None:
        main_first = [self.outputs.get("Out"), self.outputs.get("Y"), *self.outputs.values()]
        output = next((names[0] for names in main_first if names), None)
        self.label = op_label(self.type, self.number, output)

    @property
    def reads(self) -> list[str]:
        """The variables in its input slots."""
        return [name for names in self.inputs.values() for name in names]

    @property
    def writes(self) -> list[str]:
        """The variables in its output slots."""
        return [name for names in self.outputs.values() for name in names]

    def unread(self) -> "SourceOp":
        """A copy for a mapper to take from. The ops of a loop are mapped more than once."""
        return replace(self, inputs=dict(self.inputs), attributes=dict(self.attributes))

    def take(self, name: str, default: Any = None) -> Any:
        """An attribute, which is required if it has no default."""
        if default is None and name not in self.attributes:
            raise InvalidProgram(f"{self.label} lacks the attribute {name}")
        value = self.attributes.pop(name, default)
        if isinstance(value, Unreadable):
            raise Unsupported(f"{self.label}: the attribute {name} = {value} is not supported")
        return value

    def take_all(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.take(name, default) for name, default in defaults.items()}

    def expect(self, **values: Any) -> None:
        """Attributes that are supported with only these values."""
        for name, supported in values.items():
            if (value := self.attributes.pop(name, supported)) != supported:
                raise Unsupported(f"{self.label}: {name} = {value!r} is not supported")

    def ignore(self, *names: str) -> None:
        for name in names:
            self.attributes.pop(name, None)
            self.inputs.pop(name, None)


def op_label(kind: str, number: str | int, output: str | None) -> str:
    """What messages call an op."""
    if output is None:
        return f"{kind} (op {number})"
    return f"{kind} (op {number}, output '{output}')"


def every_op(ops: Iterable[SourceOp]) -> Iterator[SourceOp]:
    for op in ops:
        yield op
        for block in op.blocks:
            yield from every_op(block)


def assignment(number: str, sources: Sequence[str], targets: Sequence[str]) -> SourceOp:
    """All at once, so that two variables can be swapped."""
    return SourceOp("copy", number, {"X": list(sources)}, {"Out": list(targets)}, {})


def if_op(
    number: str, condition: list[str], then: list[SourceOp], otherwise: list[SourceOp]
) -> SourceOp:
    return SourceOp("if", number, {"Cond": condition}, {}, {}, [then, otherwise])


def while_op(number: str, condition: list[str], body: list[SourceOp]) -> SourceOp:
    return SourceOp("while", number, {"Cond": condition}, {}, {}, [body])


def check_nesting(number: str) -> None:
    """Each level adds a block's position and an op's to the number."""
    if number.count(".") > 2 * MAX_NESTING:
        raise Unsupported(f"its control flow is nested over {MAX_NESTING} deep, which is the limit")


@dataclass
class SourceProgram:
    path: Path
    format: Format
    ops: list[SourceOp] = field(default_factory=list[SourceOp])
    feeds: list[tuple[str, str, Declaration]] = field(
        default_factory=list[tuple[str, str, Declaration]]
    )
    """In order: the input's name, its variable, and its type."""
    fetches: list[tuple[str, str]] = field(default_factory=list[tuple[str, str]])
    """In order: the output's name and its variable."""
    weights: dict[str, Declaration] = field(default_factory=dict[str, Declaration])
