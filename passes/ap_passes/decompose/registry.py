"""The decomposition of each op, in general and for particular targets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from xdsl.utils.exceptions import VerifyException

from ap_dialects.errors import InvalidProgram, Unsupported, unknown_name
from ap_dialects.expr import Expr
from ap_dialects.pd_op.base import Argument, PaddleOp
from ap_dialects.shape_manager.length import is_long
from ap_passes.decompose.halves import Rule, apply_rule
from ap_passes.extensions import TARGETS, Registry
from ap_passes.tracing.tensor import Tensor, Tracer

RuleT = TypeVar("RuleT", bound=Rule)

DECOMPOSITIONS = Registry[tuple[type[PaddleOp], str | None], Rule]()
LIMITS = Registry[type[PaddleOp], str]()
"""What an op's rule does not cover, or does otherwise than Paddle. The op reference prints it."""
_FOUND_SLACK = 3
"""Finding a size takes a launch, so it may be this many times as long as one that is defined."""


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
) -> list[Tensor] | None:
    """Run the op's rule for the target, or else its general one."""
    rule = DECOMPOSITIONS.get((op, target)) or DECOMPOSITIONS.get((op, None))
    if rule is None:
        return None
    operands = [
        [Tensor(tracer, v) for v in a] if isinstance(a, list) else a and Tensor(tracer, a)
        for a in arguments
    ]
    try:
        results = apply_rule(rule, tracer, operands, settings, target)
    except (InvalidProgram, Unsupported) as error:
        raise type(error)(f"{tracer.origin}: {error}") from error
    except (VerifyException, ArithmeticError, LookupError, TypeError, ValueError) as error:
        # A rule is a formula, and trips like this over ranks or attributes that make no sense.
        raise InvalidProgram(f"{tracer.origin}: {_misfit(error, settings)}") from error
    if results is None:
        return None
    return [_with_short_sizes(x) for x in ([results] if isinstance(results, Tensor) else results)]


def _misfit(error: Exception, settings: Mapping[str, Any]) -> str:
    for name, value in settings.items():
        if isinstance(error, KeyError) and isinstance(value, str) and error.args == (value,):
            return f"the attribute {name} cannot be {value!r}"
    return f"its operands or attributes do not fit the op ({error})"


def _with_short_sizes(x: Tensor) -> Tensor:
    shape = tuple(_short(x.tracer, size) for size in x.shape)
    return x if shape == x.shape else x.view(lambda index: index, shape)


def _short(tracer: Tracer, size: Expr) -> Expr:
    """A long size that depends on data cannot be defined on entry, so its symbol is found too."""
    size = tracer.shapes.shorten(size)
    return tracer.find(tracer.iota(size, [1]))[0] if is_long(size, _FOUND_SLACK) else size
