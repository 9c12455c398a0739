"""Searches for the first op whose result differs from the reference's."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp

from ap_dialects.tensors import Array
from apc.model import Model
from apc.verify.probes import ProbedModel, with_outputs
from apc.verify.references import reference_outputs
from apc.verify.report import Cause, Difference, Divergence, ReferenceName, Tolerance, difference

_Differences: TypeAlias = dict[int, Difference]
"""By the number of the probe, in order."""


@dataclass(frozen=True)
class Search:
    model: ProbedModel
    reference: ReferenceName
    inputs: dict[str, Array]
    runs: int
    """Only the results of the last run are compared."""
    compile: Callable[[ModuleOp], Model]
    tolerance: Tolerance

    def first_divergence(self) -> Divergence | None:
        """One compile that keeps every result finds most faults. But that undoes fusions and folds,
        so if all agree, the model is cut short instead, at a point that is found by bisection."""
        probes = self.model.probes
        if not probes:
            return None
        unfused = self._compiled(range(len(probes)))

        def divergence(number: int, distance: Difference, cause: Cause) -> Divergence:
            error_before = max((unfused[earlier].error for earlier in range(number)), default=0)
            return Divergence(probes[number].op, distance, error_before, cause)

        first = self._first_wrong(unfused)
        if first is not None:
            return divergence(first, unfused[first], self._cause(first))

        wrong_cuts: _Differences = {}

        def is_wrong_when_cut(last: int) -> bool:
            differences = self._compiled(self.model.live_after(last))
            wrong = self._first_wrong(differences)
            if wrong is not None:
                wrong_cuts[last] = differences[wrong]
            return wrong is not None

        first = bisect.bisect_left(range(len(probes)), True, key=is_wrong_when_cut)
        return divergence(first, wrong_cuts[first], "fusion") if first in wrong_cuts else None

    @cached_property
    def _expected(self) -> list[Array]:
        return reference_outputs(self.reference, self.model.source, self.inputs, self.runs)[-1]

    def _cause(self, number: int) -> Cause:
        """The interpreter shares the general decompositions with compiled code, and no kernels."""
        if self.reference == "interpreter":
            return "code"
        module = with_outputs(self.model.module, [number])
        results = reference_outputs("interpreter", module, self.inputs, self.runs)[-1]
        is_right = self._first_wrong(self._compare([number], results)) is None
        return "code" if is_right else "decomposition"

    def _compiled(self, numbers: Sequence[int]) -> _Differences:
        model = self.compile(with_outputs(self.model.module, numbers))
        for _ in range(self.runs - 1):
            model.run(self.inputs)
        return self._compare(numbers, model.run(self.inputs))

    def _compare(self, numbers: Sequence[int], results: list[Array]) -> _Differences:
        return {
            number: _inner_difference(result, self._expected[number])
            for number, result in zip(numbers, results, strict=True)
        }

    def _first_wrong(self, differences: _Differences) -> int | None:
        for number, distance in differences.items():
            if distance.error > self.tolerance.of(self._expected[number]):
                return number
        return None


def _inner_difference(result: Array, expected: Array) -> Difference:
    """Within a model, a size may be a scalar or a list of one, and of either width."""
    if result.size == expected.size == 1:
        result = result.reshape(expected.shape)
    if result.dtype.kind == expected.dtype.kind == "i":
        return difference(result.astype("int64"), expected.astype("int64"))
    return difference(result, expected)
