"""The decomposition of each op, in general and for particular targets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from xdsl.utils.exceptions import VerifyException

from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.pd_op.base import Argument, PaddleOp
from ap_passes.decompose.halves import Rule, apply_rule
from ap_passes.decompose.tensor import Tensor, Tracer
from ap_passes.extensions import Registry

RuleT = TypeVar("RuleT", bound=Rule)

DECOMPOSITIONS = Registry[tuple[type[PaddleOp], str | None], Rule]()
LIMITS = Registry[type[PaddleOp], str]()
"""What an op's rule does not cover, or does otherwise than Paddle. The op reference prints it."""


def decomposes(
    *ops: type[PaddleOp], target: str | None = None, limits: str = ""
) -> Callable[[RuleT], RuleT]:
    """Register a rule. It takes the op's operands in order, or the `Tracer` if there are none,
    and its attributes by name. It returns the results, or None to leave the op alone."""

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
        message = f"{tracer.origin}: its operands or attributes do not fit the op ({error})"
        raise InvalidProgram(message) from error
    return [results] if isinstance(results, Tensor) else None if results is None else list(results)
