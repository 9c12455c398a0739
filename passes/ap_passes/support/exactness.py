"""Tells trained weights from hand-made ones, whose sums may be exact.

Engines add a layer's terms in any order, so no program can rely on the last bits of a trained
layer. It can rely on a count, a difference or a selection: see docs/guide/numerics.md.
"""

import numpy as np

from ap_dialects.tensors import Array

_GRID_BITS = 12
"""Weights on a grid of this many bits give exact sums of masks and small integers."""
_DECIMALS = 4
"""Nor does training give numbers that a person would type, such as integers."""
_RANGE = 2.0**32
"""Within this factor of 1, products of weights neither overflow nor underflow."""
_DEAD = 2.0**-100
"""Training leaves some weights so small that they have few digits, or none."""
_SAMPLE_ROWS = 32


def looks_trained(weights: Array) -> bool:
    """Whether weights [..., outputs] have an ordinary size, and no output's are hand-made."""
    if weights.size == 0:
        return False
    largest = largest_by_output(weights)
    if not 1 / _RANGE <= largest.max() <= _RANGE:
        return False
    live = is_live(largest)
    rows = weights.size // weights.shape[-1]
    # A few rows clear nearly every trained output, so that large weights are read only once.
    suspects = live & _is_regular(_first_rows(weights, min(rows, _SAMPLE_ROWS)), largest)
    regular = _is_regular(weights[..., suspects].reshape(rows, -1), largest[suspects])
    if rows == 1:  # one weight in some thousands is regular by chance
        return regular.sum() < live.sum()
    return not regular.any()


def largest_by_output(weights: Array) -> Array:
    inputs = tuple(range(weights.ndim - 1))
    return np.maximum(weights.max(axis=inputs), -weights.min(axis=inputs)).astype(np.float64)


def _first_rows(weights: Array, count: int) -> Array:
    """Of the weights as a matrix. Filters are often transposed, and a reshape would copy all."""
    weights = np.atleast_2d(weights)
    return weights[np.unravel_index(np.arange(count), weights.shape[:-1])]


def is_live(largest: Array) -> Array:
    """Whether outputs with these largest weights depend on the input."""
    return largest > _DEAD


def _is_regular(matrix: Array, largest: Array) -> Array:
    """For each column, whether it is on a coarse grid, has few decimals, or is one number times
    powers of two."""
    fraction, exponent = np.frexp(largest)
    wide = matrix.astype(np.float64)
    steps = np.ldexp(wide, _GRID_BITS - exponent)
    is_on_grid = (steps == np.rint(steps)).all(axis=0)
    is_typed = (wide.round(_DECIMALS).astype(matrix.dtype) == matrix).all(axis=0)
    is_uniform = ((matrix == 0) | (np.abs(np.frexp(matrix)[0]) == fraction)).all(axis=0)
    return is_on_grid | is_typed | (is_uniform & (len(matrix) > 1))
