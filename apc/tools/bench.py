"""Measures a compiled model: its latency, and where the time goes."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from apc.model import Model
from apc.runtime.errors import InputError
from apc.runtime.interface import Launch, TensorSpec
from apc.runtime.memory import Array
from apc.runtime.plan import Shape

T = TypeVar("T")

_WARM_UP_RUNS = 3
_FEWEST_RUNS = 10
_SECONDS = 2.0


def complete_feed(
    model: Model, given: Mapping[str, Array], shapes: Mapping[str, Shape]
) -> dict[str, Array]:
    """Made-up data for the inputs that are not given."""
    specs = {spec.name: spec for spec in model.inputs}
    for name in shapes:
        if name in given:
            raise InputError(f"the input '{name}' is given both a file and a shape")
        if name not in specs:
            wanted = ", ".join(map(repr, specs)) or "none"
            raise InputError(f"the model's inputs are {wanted}, but was given '{name}'")
    missing = [spec for spec in model.inputs if spec.name not in given]
    return {**given, **{spec.name: _made_up(spec, shapes.get(spec.name)) for spec in missing}}


def _made_up(spec: TensorSpec, shape: Shape | None) -> Array:
    if shape is None:
        if any(isinstance(size, str) for size in spec.shape):
            example = ",".join("N" if isinstance(size, str) else str(size) for size in spec.shape)
            raise InputError(
                f"the size of input '{spec.name}' varies; give --shape {spec.name}={example}"
            )
        shape = tuple(map(int, spec.shape))
    try:
        if spec.dtype.kind in "biu":
            return np.zeros(shape, spec.dtype)  # as an index, it is in every table
        return np.random.default_rng(0).random(shape, np.float32).astype(spec.dtype, copy=False)
    except (MemoryError, OverflowError, ValueError):
        raise InputError(f"there is not enough memory for input '{spec.name}' {shape}") from None


def _repeat(measure: Callable[[], T], runs: int | None) -> list[T]:
    for _ in range(_WARM_UP_RUNS):
        measure()
    results: list[T] = []
    end = time.monotonic() + _SECONDS
    while len(results) < (runs or _FEWEST_RUNS) or (runs is None and time.monotonic() < end):
        results.append(measure())
    return results


def latency_report(model: Model, feed: Mapping[str, Array], runs: int | None) -> str:
    def measure() -> float:
        start = time.perf_counter()
        model.run(feed)
        return 1e3 * (time.perf_counter() - start)

    times = _repeat(measure, runs)
    points = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    figures = "  ".join(f"{name} {np.percentile(times, p):.3f}" for name, p in points.items())
    return f"Latency in ms (runs: {len(times)}, threads: {model.threads})\n  {figures}"


@dataclass(frozen=True)
class KernelTime:
    launch: Launch
    seconds: float
    """The median."""
    gflops: float
    gbytes: float
    """Rates per second, over all the launches of the fusion that this one ends; else 0."""


def profile(model: Model, feed: Mapping[str, Array], runs: int | None) -> list[KernelTime]:
    from apc.tools.sizes import symbol_values, value_of  # it imports xDSL

    samples = _repeat(lambda: [seconds for _, seconds in model.profile(feed)], runs)
    medians: list[float] = np.median(samples, axis=0).tolist()
    inputs = {**feed, **model.variant.initial_state()}
    shapes = [inputs[spec.name].shape for spec in model.interface.inputs]
    symbols = symbol_values(model.interface, shapes)
    kernels: list[KernelTime] = []
    nanoseconds = 0.0
    for launch, seconds in zip(model.interface.launches, medians, strict=True):
        nanoseconds += seconds * 1e9
        gflops = value_of(launch.flops, symbols) / max(nanoseconds, 1)
        gbytes = value_of(launch.bytes, symbols) / max(nanoseconds, 1)
        kernels.append(KernelTime(launch, seconds, gflops, gbytes))
        if launch.ends_fusion:
            nanoseconds = 0.0
    return kernels


def profile_report(kernels: list[KernelTime]) -> str:
    total = sum(kernel.seconds for kernel in kernels) or 1
    row = "{:>9} {:>6} {:>8} {:>7}  {:14} {}".format
    lines = [row("ms", "share", "GFLOP/s", "GB/s", "kernel", "Paddle ops")]
    for k in kernels:
        rates = (f"{rate:.1f}" if rate else "-" for rate in (k.gflops, k.gbytes))
        ops = " ".join(_without_output(label) for label in k.launch.ops)
        share = f"{k.seconds / total:.1%}"
        lines.append(row(f"{1e3 * k.seconds:.3f}", share, *rates, k.launch.kernel, ops))
    return "\n".join(lines)


def _without_output(label: str) -> str:
    """`relu (op 7, output 'y')` is `relu#7`."""
    return label.partition(",")[0].rstrip(")").replace(" (op ", "#")


def chrome_trace(kernels: list[KernelTime]) -> bytes:
    """One run in which each kernel takes its median time."""
    events: list[object] = []
    start = 0.0
    for k in kernels:
        details = {"ops": k.launch.ops, "GFLOP/s": k.gflops, "GB/s": k.gbytes}
        span = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": 1e6 * k.seconds}
        events.append({"name": k.launch.kernel, **span, "args": details})
        start += 1e6 * k.seconds
    return json.dumps({"traceEvents": events}).encode()
