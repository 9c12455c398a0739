"""How far two results are apart, and what `verify` says about that."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ap_dialects.tensors import Array, kind_of, widened

ReferenceName: TypeAlias = Literal["paddle", "interpreter"]
Cause: TypeAlias = Literal["decomposition", "code", "fusion"]

_TOLERANCE = 1e-4
_COARSER = {"tf32": 5e-3, "float16": 5e-3, "bfloat16": 4e-2}
"""For results of these types, and for models that are run in these precisions."""

_REFERENCES: dict[ReferenceName, str] = {"paddle": "Paddle", "interpreter": "the interpreter"}
_CAUSES: dict[Cause, str] = {
    "decomposition": "The interpreter differs there too, so look at its mapper and decomposition.",
    "code": "The interpreter is right there, so look at its kernel and the target's own rules.",
    "fusion": "It is right on its own, so look at what it is fused or folded with.",
}


@dataclass(frozen=True)
class Difference:
    error: float
    """The relative L2 error. It is infinite for what no rounding explains."""
    description: str


def difference(result: Array, expected: Array) -> Difference:
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return Difference(math.inf, f"it is {_type(result)}, and should be {_type(expected)}")
    result, expected = widened(result), widened(expected)
    may_round = np.isfinite(result) & np.isfinite(expected) & (kind_of(expected.dtype) == "f")
    both_nan = np.isnan(result) & np.isnan(expected)
    wrong = (result != expected) & ~may_round & ~both_nan
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        first = f"at {list(at)} it is {result[at]}, and should be {expected[at]}"
        return Difference(math.inf, f"{wrong.sum()} of {wrong.size} elements differ: {first}")
    error = _relative_error(result[may_round], expected[may_round])
    return Difference(error, f"relative error {error:.1e}")


def _type(array: Array) -> str:
    return f"{array.dtype} {list(array.shape)}"


def _relative_error(result: Array, expected: Array) -> float:
    """Both are scaled to at most 1, so that their squares cannot overflow."""
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    scale = max(np.abs(array).max(initial=1e-30) for array in (result, expected))
    distance = float(np.linalg.norm(result / scale - expected / scale))
    return distance / max(float(np.linalg.norm(expected / scale)), 1e-30)


@dataclass(frozen=True)
class Tolerance:
    given: float | None
    precision: str

    def of(self, expected: Array) -> float:
        """The largest relative error that counts as agreement."""
        if self.given is not None:
            return self.given
        return max(_COARSER.get(name, _TOLERANCE) for name in (expected.dtype.name, self.precision))


@dataclass(frozen=True)
class Output:
    name: str
    difference: Difference
    agrees: bool


@dataclass(frozen=True)
class Divergence:
    op: str
    difference: Difference
    error_before: float
    """The largest in any earlier op. Rounding drifts up to the tolerance, and a fault jumps."""
    cause: Cause


@dataclass(frozen=True)
class Report:
    reference: ReferenceName
    inputs: dict[str, Array]
    outputs: list[Output]
    divergence: Divergence | None = None
    """The first op that differs, if an output does."""
    notes: tuple[str, ...] = ()
    run: int = 1
    """The run that this describes, counting from 1: the first that differs, or else the last."""

    @property
    def agrees(self) -> bool:
        return all(output.agrees for output in self.outputs)

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in self.inputs.items())
        verdict = "agrees with" if self.agrees else "differs from"
        later = f", in run {self.run}" if self.run > 1 and not self.agrees else ""
        subject = f"{_REFERENCES[self.reference]} on {shapes or 'no inputs'}{later}"
        lines = [f"The compiled model {verdict} {subject}."]
        for output in self.outputs:
            mark = "" if output.agrees else "  <- differs"
            lines.append(f"  {output.name}: {output.difference.description}{mark}")
        if divergence := self.divergence:
            lines += [
                f"The first op that diverges is {divergence.op}:",
                f"  {divergence.difference.description}, "
                f"after at most {divergence.error_before:.1e}",
                _CAUSES[divergence.cause],
            ]
        return "\n".join([*lines, *self.notes])
