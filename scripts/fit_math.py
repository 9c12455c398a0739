"""Prints the coefficients in `ap_passes.kernel.math`: near-minimax fits of relative error."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def fit(x: Floats, y: Floats, top: int, bottom: int = 0) -> tuple[Floats, Floats]:
    """y = P(x) / Q(x), of the degrees `top` and `bottom` and with Q(0) = 1. It is Lawson's method:
    least squares, reweighted toward the largest errors."""
    scale = np.abs(x).max()
    powers = np.vander(x / scale, max(top, bottom) + 1, increasing=True)
    system = np.hstack([powers[:, : top + 1], -y[:, None] * powers[:, 1 : bottom + 1]])
    weights = np.ones_like(x)
    denominator = np.ones_like(x)
    p = q = np.ones(1)
    for _ in range(300):
        rows = np.sqrt(weights) / (y * denominator)
        solution = np.linalg.lstsq(system * rows[:, None], y * rows)[0]
        p, q = solution[: top + 1], np.append(1.0, solution[top + 1 :])
        denominator = powers[:, : bottom + 1] @ q
        weights *= np.abs(powers[:, : top + 1] @ p / denominator / y - 1) + 1e-12
        weights /= weights.sum()
    return p / scale ** np.arange(top + 1), q / scale ** np.arange(bottom + 1)


def chebyshev_points(low: float, high: float) -> Floats:
    return low + (high - low) * (1 - np.cos(np.linspace(1e-3, np.pi, 4000))) / 2


def show(name: str, *polynomials: Floats) -> None:
    print(name, *(tuple(float(f"{c:.9g}") for c in p) for p in polynomials), sep="\n  ")


def fit_odd(
    name: str, function: Callable[[float], float], limit: float, top: int, bottom: int
) -> None:
    x = chebyshev_points(0, limit)
    show(name, *fit(x * x, np.array([function(v) for v in x]) / x, top, bottom))


if __name__ == "__main__":
    r = chebyshev_points(-math.log(2) / 2, math.log(2) / 2)
    show("(exp(r) - 1) / r", fit(r, np.expm1(r) / r, 4)[0])
    fit_odd("tanh(x) / x in x**2", math.tanh, 9.0, 4, 4)
    fit_odd("erf(x) / x in x**2", math.erf, 4.0, 5, 5)
