"""Compiles the demo model once, runs it at two shapes, and checks it against the interpreter."""

import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import apc
from apc.reference import Reference

MODEL = Path(__file__).with_name("demo_model")
TOLERANCE = 1e-4


def milliseconds(call: Callable[[], object], runs: int) -> float:
    return min(timeit.repeat(call, number=1, repeat=runs)) * 1e3


def main() -> None:
    start = time.perf_counter()
    model = apc.compile(MODEL)
    print(f"Ready in {time.perf_counter() - start:.2f} s (compiled once, then cached)")
    print(f"  in   {model.inputs[0]}\n  out  {model.outputs[0]}")
    reference = Reference(MODEL)
    for shape in ((1, 3, 32, 100), (8, 3, 48, 321)):
        feed = {"image": np.random.default_rng(0).standard_normal(shape, np.float32)}
        [result] = model.run(feed)
        [expected] = reference.run(feed)
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        native = milliseconds(partial(model.run, feed), runs=200)
        slow = milliseconds(partial(reference.run, feed), runs=3)
        print(
            f"{shape} -> {result.shape}: {native:.3f} ms, error {error:.0e} (NumPy: {slow:.0f} ms)"
        )
        if not error <= TOLERANCE:
            sys.exit("The compiled model and the interpreter disagree.")


if __name__ == "__main__":
    main()
