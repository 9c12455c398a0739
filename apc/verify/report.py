"""How far two results are apart, and what `verify` says about that."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ap_dialects.tensors import Array, kind_of, widened

Judge: TypeAlias = Literal["paddle", "interpreter"]
Cause: TypeAlias = Literal["decomposition", "code", "fusion"]

_JUDGES: dict[Judge, str] = {"paddle": "Paddle", "interpreter": "the interpreter"}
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


def difference(result: Array, wanted: Array) -> Difference:
    if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
        kinds = [f"{array.dtype} {list(array.shape)}" for array in (result, wanted)]
        return Difference(math.inf, "it is {}, and should be {}".format(*kinds))
    result, wanted = widened(result), widened(wanted)
    inexact = np.isfinite(result) & np.isfinite(wanted) & (kind_of(wanted.dtype) == "f")
    wrong = ~inexact & (result != wanted) & ~(np.isnan(result) & np.isnan(wanted))
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        first = f"at {list(at)} it is {result[at]}, and should be {wanted[at]}"
        return Difference(math.inf, f"{wrong.sum()} of {wrong.size} elements differ: {first}")
    result, wanted = (array[inexact].astype(np.float64) for array in (result, wanted))
    scale = max(np.abs(array).max(initial=1e-30) for array in (result, wanted))  # no overflow
    distance = float(np.linalg.norm(result / scale - wanted / scale))
    error = distance / max(float(np.linalg.norm(wanted / scale)), 1e-30)
    return Difference(error, f"relative error {error:.1e}")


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
    judge: Judge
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
        subject = f"{_JUDGES[self.judge]} on {shapes or 'no inputs'}{later}"
        lines = [f"The compiled model {verdict} {subject}."]
        for output in self.outputs:
            mark = "" if output.agrees else "  <- differs"
            lines.append(f"  {output.name}: {output.difference.description}{mark}")
        if found := self.divergence:
            lines += [
                f"The first op that diverges is {found.op}:",
                f"  {found.difference.description}, after at most {found.error_before:.1e}",
                _CAUSES[found.cause],
            ]
        return "\n".join([*lines, *self.notes])
