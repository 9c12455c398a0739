"""How symbols get their values in mid-run, for the interpreter and for generated code alike."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from xdsl.ir import Block, SSAValue

from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, expr
from ap_dialects.ranges import MAX_DATA_DEPENDENT, least_value
from ap_dialects.shape import Condition, Relation, conditions_of
from ap_dialects.tensors import shape_of

Number = TypeVar("Number")


class Bindings(Generic[Number]):
    """Checks each condition as soon as all its symbols have values. Subclasses say what a number
    is, and how to check one."""

    def __init__(self, given: Iterable[str], conditions: Mapping[Condition, str]) -> None:
        """The conditions on the `given` symbols alone are the caller's to check."""
        self._known = set(given)
        self._waiting = {c: why for c, why in conditions.items() if not self._can_check(c)}

    def evaluate(self, size: Expr) -> Number:
        raise NotImplementedError

    def bind(self, name: str, value: Number) -> None:
        raise NotImplementedError

    def check(self, left: Number, relation: Relation, right: Number, failure: str) -> None:
        raise NotImplementedError

    def knows(self, *sizes: Expr) -> bool:
        return all(size.symbols <= self._known for size in sizes)

    def settle(self, stated: Iterable[Expr], actual: Iterable[Number], origin: str) -> None:
        """Bind the sizes that are new symbols, and check the others."""
        others: list[tuple[Expr, Number]] = []
        for size, value in zip(stated, actual, strict=True):
            if size.atom is not None and size.atom.kind == "symbol" and not self.knows(size):
                failure = f"{origin} gets a size from this input's data that is out of range"
                self.check(value, "at_least", self.evaluate(expr(least_value(size.atom))), failure)
                self.check(self.evaluate(expr(MAX_DATA_DEPENDENT)), "at_least", value, failure)
                self.bind(size.atom, value)
                self._known.add(size.atom)
            else:
                others.append((size, value))
        for size, value in others:
            if not self.knows(size):
                raise InvalidProgram(f"{origin} states the size {size}, which no op has bound")
            self.check(value, "equals", self.evaluate(size), f"{origin} fails for this input")
        self._check_waiting()

    @contextmanager
    def within(self, block: Block) -> Generator[None]:
        """What a block binds is forgotten after it."""
        known = set(self._known)
        waiting = self._waiting
        self._waiting = {op.condition: op.why for op in conditions_of(block)}
        self._check_waiting()
        yield
        self._known = known
        self._waiting = waiting

    def _can_check(self, condition: Condition) -> bool:
        left, _, right = condition
        return self.knows(left, right)

    def _check_waiting(self) -> None:
        for condition in list(filter(self._can_check, self._waiting)):
            left, relation, right = condition
            origin = self._waiting.pop(condition)
            failure = f"{origin} gets sizes that do not fit it from this input's data"
            self.check(self.evaluate(left), relation, self.evaluate(right), failure)


def sizes_of(values: Sequence[SSAValue]) -> list[Expr]:
    return [size for value in values for size in shape_of(value)]
