"""What the tests share."""

import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples" / "demo_model"
SHARED = Path(os.environ.get("APC_SHARED_DIR", ROOT.parent / "shared"))


def need(present, what):
    """Skip without something from outside the project."""
    if not present:
        pytest.skip(f"{what} is missing", allow_module_level=True)
    return present


def need_module(name):
    return pytest.importorskip(name, exc_type=ModuleNotFoundError)


def need_program(name):
    return need(shutil.which(name), f"the program {name}")


def need_model(name):
    path = SHARED / "models" / name
    need(path.exists(), f"the model {name}")
    return path


def slow(*values, **options):
    """A case that `make test` leaves to `.ci/run`."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def slow_after(count, values):
    return [value if number < count else slow(value) for number, value in enumerate(values)]


def in_child(function, *arguments, attempts=8):
    """Call a module's function in a new Python, and again if that process dies. Paddle's
    conversion of Python to a graph now and then crashes, even in a process of its own."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            return child.submit(function, *arguments).result()
    except BrokenProcessPool:
        if attempts == 1:
            raise
    return in_child(function, *arguments, attempts=attempts - 1)


def assert_same(results, expected, tolerance=1e-5):
    """The same shapes, dtypes, integers, infinities and NaNs, and a small relative L2 error."""
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        inexact = np.isfinite(wanted) & (wanted.dtype.kind == "f")
        np.testing.assert_array_equal(result[~inexact], wanted[~inexact])
        result, wanted = result[inexact].astype(np.float64), wanted[inexact].astype(np.float64)
        assert np.linalg.norm(result - wanted) <= tolerance * np.linalg.norm(wanted)
