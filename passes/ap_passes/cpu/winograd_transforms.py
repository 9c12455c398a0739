"""Winograd's F(m, r) along one axis: m outputs of a filter of r taps from m + r - 1 products.

A tile of the input and the filter are seen as polynomials and evaluated at 0, at pairs of points
p and -p, and at infinity. The values are multiplied, and the outputs are interpolated from the
results.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ap_dialects.tensors import Array
from ap_passes.kernel.values import Value


@dataclass(frozen=True)
class Transform:
    pairs: tuple[float, ...]
    """The p of each pair of points."""
    taps: int

    @property
    def outputs(self) -> int:
        return self.size - self.taps + 1

    @property
    def size(self) -> int:
        """The number of points, which is also that of a tile's inputs."""
        return 2 * len(self.pairs) + 2 if self.pairs else 1

    @cached_property
    def points(self) -> list[float]:
        """All but infinity."""
        return [0, *(sign * point for point in self.pairs for sign in (1, -1))]

    @cached_property
    def filter_matrix(self) -> Array:
        """[size, taps]"""
        scales = [math.prod(p - q for q in self.points if q != p) for p in self.points]
        rows = np.vander(self.points, self.taps, increasing=True) / np.c_[scales]
        return np.array([*rows, np.eye(self.taps)[-1]])[: self.size]

    def of_input(self, data: Sequence[Value]) -> list[Value]:
        """For each point, the sum weighted by the polynomial that is zero at all the others. Those
        of p and -p share their even and odd parts."""
        if not self.pairs:
            return list(data)
        vanishing = polyfromroots(self.points[1:]).tolist()
        results = [_dot(vanishing, data)]
        for p in self.pairs:
            others = polyfromroots([q for q in self.points[1:] if abs(q) != p]).tolist()
            odd, even = _dot(others, data[1:]), _dot(others, data[2:])
            results += [odd.fma(p, even), odd.fma(-p, even)]
        return [*results, _dot(vanishing, data[1:])]

    def of_output(self, values: Sequence[Value]) -> list[Value]:
        """Output j sums each value times its point to the power j."""
        if not self.pairs:
            return list(values)
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        sums = [a + b for a, b in pairs]
        differences = [a - b for a, b in pairs]
        outputs: list[Value] = []
        for j in range(self.outputs):
            at_zero = 1 if j == 0 else 0
            at_infinity = 1 if j == self.outputs - 1 else 0
            factors = [*(p**j for p in self.pairs), at_zero, at_infinity]
            terms = [*(differences if j % 2 else sums), values[0], values[-1]]
            outputs.append(_dot(factors, terms))
        return outputs


DIRECT = Transform((), 1)
# With these points the error is twice a direct sum's; with the usual 1 and 2 it is six times.
TRANSFORMS = (Transform((1,), 3), Transform((0.5, 1.5), 3), Transform((0.5, 1.5), 5))


def _dot(factors: Sequence[float], values: Sequence[Value]) -> Value:
    """It skips factors of 0, and starts with one of 1 if it can, which spares a multiplication."""
    terms = [(f, v) for f, v in zip(factors, values, strict=False) if abs(f) > 1e-12]
    (factor, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    result = first if factor == 1 else first * factor
    for factor, value in rest:
        result = result + value if factor == 1 else value.fma(factor, result)
    return result
