"""The tensors that rows take, each at two sizes, and short ways to write constants."""

import zlib

import numpy as np

SIZES = (
    {"n": 2, "d": 4, "h": 7, "w": 10, "m": 3, "k": 5, "u": 1, "z": 0},
    {"n": 1, "d": 5, "h": 12, "w": 9, "m": 19, "k": 18, "u": 18, "z": 2},
)
_EDGES = [0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, -3, 6, 21, -30, 100, -100, 1e-8, np.inf, -np.inf]
_OUTLIERS = [np.nan, np.inf, -np.inf, 0, 1e-20, -1e-16, 0.1, -0.7, 1, 7, -49, 1e10, -1e19, 3e38]
_POWERS = [
    *(float(base) ** n for base in (2, 3, 10) for n in range(-9, 19)),
    *(2.0**n - 1 for n in range(1, 53)),
]


def _normal(rng, shape):
    return rng.standard_normal(shape) * 2


def _uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


def _among(*values):
    return lambda rng, shape: np.resize(rng.permutation(np.array(values)), shape)


# name: dtype, shape (a letter is a dynamic size), and how its elements are drawn
INPUTS = {
    "x": ("float32", "m 4 k", _normal),
    "y": ("float32", "m 4 k", _normal),
    "maybe_one": ("float32", "u", _normal),
    "maybe_empty": ("float32", "z 3", _normal),
    "scalar": ("float32", "", _normal),
    "vector": ("float32", "k", _normal),
    "matrix": ("float32", "m k", _normal),
    "fixed": ("float32", "3 1 6", _normal),
    "double": ("float64", "m 4 k", _normal),
    "positive": ("float32", "m 4 k", _uniform(0.1, 4)),
    "unit": ("float32", "m 4 k", _uniform(-1, 1)),
    "tiny": ("float32", "m 4 k", _uniform(-1e-5, 1e-5)),
    "edges": ("float32", "m 6", _among(*_EDGES)),
    "special": ("float32", "m 6", _among(np.nan, np.inf, -np.inf, 0, 2, -1, 1)),
    "outliers": ("float32", "m 14", _among(*_OUTLIERS)),
    "powers": ("float64", f"n {len(_POWERS)}", _among(*_POWERS)),
    "line": ("float32", "n 4 w", _normal),
    "image": ("float32", "n 4 h w", _normal),
    "pixels": ("float32", "n h w 4", _normal),
    "tile": ("float32", "n 4 6 12", _normal),
    "volume": ("float32", "n 4 d h w", _normal),
    "heads": ("float32", "n k 2 8", _normal),
    "grid": ("float32", "n m k 2", _uniform(-1.6, 1.6)),
    "ints": ("int32", "m 4 k", _uniform(-9, 9)),
    "longs": ("int64", "m 4 k", _uniform(-9, 9)),
    "huge": ("int64", "m 4", _among(2**62 + 1, -(2**53) - 1, 2**53 + 1, 7, 0)),
    "divisors": ("int64", "k", _among(-3, 2, 5, -1, 4)),
    "octets": ("uint8", "m 4 k", _uniform(0, 256)),
    "ids": ("int64", "m k", _uniform(0, 3)),
    "picks": ("int32", "d", _uniform(0, 3)),
    "signed_picks": ("int64", "m 2", _among(-3, 0, 2, -1, 1)),
    "flags": ("bool", "m 4 k", _among(True, False, False, True, True, False, True)),
    "mask": ("bool", "k", _among(True, False, False)),
}


def draw(name, sizes):
    dtype, dims, elements = INPUTS[name]
    shape = [sizes.get(dim) if dim.isalpha() else int(dim) for dim in dims.split()]
    return np.array(elements(np.random.default_rng(zlib.crc32(name.encode())), shape), dtype)


def weight(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def int32(*values):
    return np.array(values, "int32")


def floats(*values):
    return np.array(values, "float32")
