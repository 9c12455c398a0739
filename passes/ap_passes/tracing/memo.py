"""Traces each formula once for each list of operand types, however many ops and passes use it.

A formula is first run on placeholders. All that it can learn there, besides their types, is the
answers to its questions about sizes and contents. So wherever those questions get the same
answers it would emit the same ops, and a copy of them will do. Asking the questions again also
puts the formula's conditions on the new op's sizes.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn, TypeAlias, cast

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from ap_dialects.expr import Expr
from ap_dialects.tensors import Array, dtype_of, is_tied, shape_of
from ap_dialects.weights import StoredAttr
from ap_passes.tracing.contents import may_be_known, unknown_value
from ap_passes.tracing.tensor import Tracer

Formula: TypeAlias = Callable[[Tracer, Sequence[SSAValue]], list[SSAValue] | None]

_MAX_KEYS = 1 << 14
"""Enough for a large model, whose next pass asks for them all again."""
_MAX_TRACES = 8
"""For one key. They differ in their answers, as slices at different places do."""

_ABOUT_SIZES = {
    "shapes.equal",
    "shapes.ranges.proves",
    "shapes.ranges.simplify",
    "shapes.require_at_least",
    "shapes.require_broadcast",
    "shapes.require_equal",
    "shapes.shorten",
}
_QUESTIONS = _ABOUT_SIZES | {"contents.of", "contents.trust", "contents.use"}
"""The methods of a tracer's parts whose calls are recorded. Any other use stops a recording."""


class _NotRepeatable(BaseException):
    """The formula depends on more than a recording can hold. No handler in it may catch this."""


@dataclass(eq=False)
class _Placeholder(SSAValue):
    number: int

    @property
    def owner(self) -> NoReturn:
        raise _NotRepeatable


class _Part(NamedTuple):
    """As an argument, stands for an attribute of the tracer that is asked."""

    name: str


class _Question(NamedTuple):
    method: str
    arguments: tuple[Hashable, ...]

    def put_to(self, tracer: Tracer, operands: Sequence[SSAValue]) -> Any:
        arguments: list[object] = []
        for argument in self.arguments:
            if type(argument) is _Placeholder:
                argument = operands[argument.number]
            elif type(argument) is _Part:
                argument = getattr(tracer, argument.name)
            arguments.append(argument)
        return attrgetter(self.method)(tracer)(*arguments)

    @property
    def has_fixed_answer(self) -> bool:
        is_symbolic = any(isinstance(size, Expr) and size.symbols for size in self.arguments)
        return self.method in _ABOUT_SIZES and not is_symbolic


def _comparable(answer: object) -> Hashable:
    if isinstance(answer, np.ndarray):
        array = cast(Array, answer)
        return array.dtype, tuple(array.flat) if array.dtype == object else array.tobytes()
    return frozenset(cast(set[str], answer)) if isinstance(answer, set) else answer


class _Recorder:
    """Passes a formula's questions on to a tracer, and notes them with their answers."""

    def __init__(self, tracer: Tracer, operands: Sequence[SSAValue]) -> None:
        self.tracer = tracer
        self.operands = operands
        self.answers: dict[tuple[_Question, Hashable], None] = {}

    def ask(self, method: str, *arguments: object) -> Any:
        question = _Question(method, tuple(map(self._portable, arguments)))
        answer = question.put_to(self.tracer, self.operands)
        if not question.has_fixed_answer:
            self.answers[question, _comparable(answer)] = None
        return answer

    def _portable(self, argument: object) -> Hashable:
        if isinstance(argument, Expr | int | tuple | _Placeholder):
            return cast(Hashable, argument)
        if isinstance(argument, _Proxy):
            return _Part(argument.path)
        if isinstance(argument, str) and argument == self.tracer.origin:
            return _Part("origin")
        raise _NotRepeatable


@dataclass
class _Proxy:
    """Takes the place of a part of the tracer, such as `shapes.ranges`."""

    recorder: _Recorder
    path: str

    def __getattr__(self, name: str) -> Any:
        path = f"{self.path}.{name}"
        if path in _QUESTIONS:
            return partial(self.recorder.ask, path)
        if path == "shapes.ranges":
            return _Proxy(self.recorder, path)
        if path == "shapes.data_dependent":
            return self.recorder.ask(f"{path}.copy")
        raise _NotRepeatable


class _Step(NamedTuple):
    """An op. Values are numbered: first the formula's operands, then each step's results."""

    kind: type[Operation]
    operands: tuple[int, ...]
    types: Sequence[Attribute]
    properties: dict[str, Attribute]
    attributes: dict[str, Attribute]


@dataclass(frozen=True)
class _Trace:
    answers: tuple[tuple[_Question, Hashable], ...]
    steps: list[_Step]
    results: list[int]
    opaque_types: list[Attribute] | None
    """Those of the results, if all are new and too large for their contents to be followed."""

    def holds_for(self, tracer: Tracer, operands: Sequence[SSAValue]) -> bool:
        """Up to the first answer that differs, this asks just what the formula itself would."""
        return all(
            _comparable(question.put_to(tracer, operands)) == answer
            for question, answer in self.answers
        )

    def emit(self, tracer: Tracer, operands: Sequence[SSAValue]) -> list[SSAValue]:
        values = list(operands)
        for kind, numbers, types, properties, attributes in self.steps:
            op = kind.create(
                operands=[values[number] for number in numbers],
                result_types=types,
                properties=properties,
                attributes=attributes,
                location=tracer.location,
            )
            tracer.insert(op)
            values += op.results
        return [values[number] for number in self.results]


def _record(formula: Formula, tracer: Tracer, operands: Sequence[SSAValue]) -> _Trace:
    recorder = _Recorder(tracer, operands)
    shapes, contents = (cast(Any, _Proxy(recorder, part)) for part in ("shapes", "contents"))
    placeholders = [_Placeholder(value.type, number) for number, value in enumerate(operands)]
    ops: list[Operation] = []
    results = formula(Tracer(shapes, contents, tracer.location, ops.append), placeholders)
    if results is None:
        raise _NotRepeatable

    numbers: dict[SSAValue, int] = {value: value.number for value in placeholders}
    steps: list[_Step] = []
    for op in _live(ops, results):
        if any(isinstance(value, StoredAttr) for value in op.properties.values()):
            raise _NotRepeatable  # a large constant must not outlive its model
        used = tuple(numbers[operand] for operand in op.operands)
        steps.append(_Step(type(op), used, op.result_types, op.properties, op.attributes))
        for result in op.results:
            numbers[result] = len(numbers)
    is_opaque = not any(value in placeholders or may_be_known(value) for value in results)
    opaque_types = [value.type for value in results] if is_opaque else None
    for op in ops:  # the questions hold the placeholders, which must not hold the ops
        op.drop_all_references()
    return _Trace(tuple(recorder.answers), steps, [numbers[v] for v in results], opaque_types)


def _live(ops: Sequence[Operation], results: Sequence[SSAValue]) -> list[Operation]:
    """An op without results is a check."""
    needed = set(results)
    live: list[Operation] = []
    for op in reversed(ops):
        if not op.results or not needed.isdisjoint(op.results):
            needed.update(op.operands)
            live.append(op)
    return live[::-1]


@dataclass
class _Memo:
    traces: list[_Trace] = field(default_factory=list[_Trace])
    is_repeatable: bool = True

    def trace_for(
        self, formula: Formula, tracer: Tracer, operands: Sequence[SSAValue]
    ) -> _Trace | None:
        for trace in self.traces:
            if trace.holds_for(tracer, operands):
                return trace
        if not self.is_repeatable:
            return None
        try:
            trace = _record(formula, tracer, operands)
        except _NotRepeatable:
            self.is_repeatable = False
            return None
        self.traces = [trace, *self.traces[: _MAX_TRACES - 1]]
        return trace


@lru_cache(maxsize=_MAX_KEYS)
def _memo(key: Hashable, types: Hashable) -> _Memo:
    return _Memo()


def run_memoised(
    formula: Formula,
    key: Hashable,
    tracer: Tracer,
    operands: Sequence[SSAValue],
    *,
    types_only: bool = False,
) -> list[SSAValue] | None:
    """What `formula(tracer, operands)` gives. The operands are distinct, and `key` stands for all
    else that the formula depends on. With `types_only`, a result whose contents cannot be known
    may come without the ops that compute it."""
    trace = None
    if not tracer.data_dependent and all(map(is_tied, operands)):
        types = tuple((shape_of(value), dtype_of(value)) for value in operands)
        trace = _memo(key, types).trace_for(formula, tracer, operands)
    if trace is None:
        return formula(tracer, operands)
    if types_only and trace.opaque_types is not None:
        return list(map(unknown_value, trace.opaque_types))
    return trace.emit(tracer, operands)
