"""The float32 vector functions keep their stated error bounds over the whole range."""

import math

import numpy as np
import pytest

from ap_dialects import ap
from graphs import EVERY_SCHEDULE, Graph, compile_module

TINY = 2e-38
"""Results under this may be 0."""


@pytest.mark.parametrize("processor", EVERY_SCHEDULE[1:3], ids=lambda p: p.name)
@pytest.mark.parametrize(
    ("kind", "exact", "bound"),
    [
        (ap.ExpOp, np.exp, 3.5e-7),
        (ap.LogOp, np.log, 6e-8),
        (ap.Log2Op, np.log2, 6e-8),
        (ap.Log10Op, np.log10, 6e-8),
        (ap.TanhOp, np.tanh, 4.5e-7),
        (ap.ErfOp, np.vectorize(math.erf), 4.5e-7),
    ],
)
def test_relative_error(processor, kind, exact, bound):
    g = Graph()
    model = compile_module(g.module([g.input(g.size()).apply(kind)]), processor)
    every_exponent = np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32)
    edges = [0, -0.0, 1, np.inf, -np.inf, np.nan, 88.72, 88.73, -87, 1e-45, 3.4e38]
    x = np.concatenate([every_exponent, np.linspace(-10, 10, 200_001), edges], dtype=np.float32)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
        rounded = expected.astype(np.float32)
    [result] = model.run({"x0": x})
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    np.testing.assert_allclose(result[finite], expected[finite], rtol=bound, atol=TINY)
    if kind in (ap.TanhOp, ap.ErfOp):
        assert np.nanmax(np.abs(result)) == 1
        assert np.all(np.abs(result[np.abs(x) > 10]) == 1)
