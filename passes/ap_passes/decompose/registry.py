"""The decomposition of each op, in general and for particular targets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ap_dialects.errors import InvalidProgram, Unsupported, unknown_name
from ap_dialects.expr import Expr
from ap_dialects.pd_op.base import Argument, PaddleOp
from ap_dialects.shape_manager.length import is_long
from ap_passes.decompose.halves import TARGETS_WITH_HALF_MATMULS, Rule, apply_rule, listed
from ap_passes.extensions import TARGETS, Registry
from ap_passes.tracing.memo import run_memoised
from ap_passes.tracing.tensor import Tensor, Tracer

RuleT = TypeVar("RuleT", bound=Rule)
_Numbers: TypeAlias = int | tuple[int, ...] | None

DECOMPOSITIONS = Registry[tuple[type[PaddleOp], str | None], Rule]()
LIMITS = Registry[type[PaddleOp], str]()
"""What an op's rule does not cover, or does otherwise than Paddle. The op reference prints it."""
_DATA_DEPENDENT_SLACK = 3
"""A symbol for a data-dependent size takes a launch, so such a size may be this much longer."""
_MAX_MEMOISED_SETTINGS = 2000
"""In characters. Longer ones hold a constant's data, which must not outlive its model."""


def decomposes(
    *ops: type[PaddleOp], target: str | None = None, limits: str = ""
) -> Callable[[RuleT], RuleT]:
    """Register a rule. It takes the op's operands in order, or the `Tracer` if there are none,
    and its attributes by name. It returns the results, or None to leave the op alone."""
    if target is not None and target not in TARGETS:
        raise unknown_name("target", target, TARGETS)
    if not ops:
        raise InvalidProgram("decomposes needs an op")
    for op in cast(Sequence[object], ops):
        if not (isinstance(op, type) and issubclass(op, PaddleOp)):
            raise InvalidProgram(f"decomposes takes classes that `declare` made, not {op!r}")

    def register(rule: RuleT) -> RuleT:
        for op in ops:
            DECOMPOSITIONS.add((op, target), rule)
            if limits:
                LIMITS.add(op, limits)
        return rule

    return register


def trace(
    tracer: Tracer,
    op: type[PaddleOp],
    arguments: Sequence[Argument],
    settings: Mapping[str, Any],
    target: str | None = None,
    *,
    types_only: bool = False,
) -> list[SSAValue] | None:
    """Run the op's rule for the target, or else its general one. `types_only` is as for
    `run_memoised`."""
    key = (op, target) if (op, target) in DECOMPOSITIONS else (op, None)
    if key not in DECOMPOSITIONS:
        return None
    rule = DECOMPOSITIONS[key]
    half_matmuls = target in TARGETS_WITH_HALF_MATMULS
    operands, layout = _numbered(arguments)

    def formula(tracer: Tracer, values: Sequence[SSAValue]) -> list[SSAValue] | None:
        tensors = [Tensor(tracer, value) for value in values]
        given = [_picked(tensors, numbers) for numbers in layout]
        results = apply_rule(rule, tracer, given, settings, half_matmuls)
        return None if results is None else [_with_short_sizes(x).value for x in listed(results)]

    try:
        text = repr(settings)  # unlike the values themselves, it tells 0 from 0.0 and -0.0
        # An outside rule need not be a pure function.
        if not DECOMPOSITIONS.is_built_in(key) or len(text) > _MAX_MEMOISED_SETTINGS:
            return formula(tracer, operands)
        identity = rule, layout, text, half_matmuls
        return run_memoised(formula, identity, tracer, operands, types_only=types_only)
    except (InvalidProgram, Unsupported) as error:
        raise type(error)(f"{tracer.origin}: {error}") from error
    except (VerifyException, ArithmeticError, LookupError, TypeError, ValueError) as error:
        # A rule is a formula, and trips like this over ranks or attributes that make no sense.
        raise InvalidProgram(f"{tracer.origin}: {_misfit(error, settings)}") from error


def _numbered(arguments: Sequence[Argument]) -> tuple[list[SSAValue], tuple[_Numbers, ...]]:
    """The distinct values, and each argument as positions among them."""
    positions: dict[SSAValue, int] = {}
    layout: list[_Numbers] = []
    for argument in arguments:
        if argument is None:
            layout.append(None)
        elif isinstance(argument, list):
            layout.append(tuple(positions.setdefault(v, len(positions)) for v in argument))
        else:
            layout.append(positions.setdefault(argument, len(positions)))
    return list(positions), tuple(layout)


def _picked(tensors: Sequence[Tensor], numbers: _Numbers) -> Tensor | list[Tensor] | None:
    if isinstance(numbers, tuple):
        return [tensors[number] for number in numbers]
    return None if numbers is None else tensors[numbers]


def _misfit(error: Exception, settings: Mapping[str, Any]) -> str:
    for name, value in settings.items():
        if isinstance(error, KeyError) and isinstance(value, str) and error.args == (value,):
            return f"the attribute {name} cannot be {value!r}"
    return f"its operands or attributes do not fit the op ({error})"


def _with_short_sizes(x: Tensor) -> Tensor:
    shape = tuple(_short(x.tracer, size) for size in x.shape)
    return x if shape == x.shape else x.view(lambda index: index, shape)


def _short(tracer: Tracer, size: Expr) -> Expr:
    """A long size that depends on data cannot be defined on entry, so a kernel computes it."""
    size = tracer.shapes.shorten(size)
    if is_long(size, _DATA_DEPENDENT_SLACK):
        [size] = tracer.find(tracer.iota(size, [1]))
    return size
