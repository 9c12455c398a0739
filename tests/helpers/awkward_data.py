"""Ways to draw a tensor on which a careless rewrite or kernel goes wrong."""

import numpy as np


def _box(rng, shape):
    """An index that takes a random range of most axes, and the whole of the others."""
    ranges = [sorted(rng.integers(0, size + 1, 2)) for size in shape]
    return tuple(slice(None) if rng.random() < 0.4 else slice(a, b + 1) for a, b in ranges)


def _with(rng, array, values):
    """A few elements, or a box, set to one of the values."""
    array = np.array(array)
    if rng.random() < 0.5:
        array[_box(rng, array.shape)] = rng.choice(values)
    elif array.size:
        array.flat[rng.integers(0, array.size, 2)] = rng.choice(values, 2)
    return array


def wide_magnitudes(rng, shape):
    shared = [size if rng.random() < 0.5 else 1 for size in shape]
    return np.asarray(rng.standard_normal(shape) * 10.0 ** rng.integers(-9, 10, shared))


def exact_integers(rng, shape):
    mean = rng.choice([0, 0, 8_640_000])
    return np.asarray(rng.integers(-4, 5, shape) * rng.choice([1, 3, 41, 49]) + mean)


def mask_with_holes(rng, shape):
    return _with(rng, np.ones(shape), [0])


def blank_regions(rng, shape):
    return _with(rng, _with(rng, rng.standard_normal(shape), [0]), [0])


def outliers(rng, shape):
    return _with(rng, rng.standard_normal(shape), [1e4, -1e9, 1e9, -3.4e38])


def not_finite(rng, shape):
    return _with(rng, rng.standard_normal(shape), [np.nan, np.inf, -np.inf])


DRAWS = (wide_magnitudes, exact_integers, mask_with_holes, blank_regions, outliers, not_finite)
