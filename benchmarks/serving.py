"""What a server cares about besides latency: the time to the first answer, and growth of memory.

python benchmarks/serving.py start ocr_rec/ --shape x=1,3,48,320
python benchmarks/serving.py memory ocr_cls.apc --shape x=1-4,3,32-48,32-192

It exits with an error if a limit is passed.
"""

import argparse
import gc
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import apc

MAX_START_RATIO = 1.4
MAX_CACHE_SECONDS = 0.2
MAX_SHAPES_MB = 20.0
MAX_LOADS_MB = 2.0

_FIRST_ANSWER = """
import sys, numpy, apc
model = apc.{function}(sys.argv[1])
model.run({{"{name}": numpy.zeros({shape}, model.inputs[0].dtype)}})
"""
_PRINT_PEAK = """
with open("/proc/self/status") as status:
    print(*[line.split()[1] for line in status if line.startswith("VmHWM")])
"""
"""The most memory that the process has had resident, in KiB."""


def start(model: Path, name: str, axes: list[range], runs: int) -> bool:
    """The median wall time of whole processes, which take turns."""

    def seconds(code: str, argument: Path) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", code, argument], check=True)
        return time.perf_counter() - began

    def peak_megabytes(code: str, argument: Path) -> float:
        command = [sys.executable, "-c", code + _PRINT_PEAK, argument]
        return int(subprocess.check_output(command)) * 1024 / 1e6

    with tempfile.TemporaryDirectory() as folder:
        apc.build(model).save(built := Path(folder) / "model.apc")
        shape = [axis[-1] for axis in axes]
        commands = [("import numpy", model)] + [
            (_FIRST_ANSWER.format(function=function, name=name, shape=shape), path)
            for function, path in (("load", built), ("compile", model))
        ]
        rounds = [[seconds(*command) for command in commands] for _ in range(runs)]
        peaks = [peak_megabytes(*command) for command in commands]
    bare, loaded, cached = map(statistics.median, zip(*rounds, strict=True))
    print(f"import numpy            {bare * 1e3:5.0f} ms")
    print(f"apc.load, first answer  {loaded * 1e3:5.0f} ms, {loaded / bare:.2f} times as long")
    print(f"cache hit, first answer {cached * 1e3:5.0f} ms, {cached - loaded:.3f} s more")
    print("peak resident memory, in that order:", ", ".join(f"{peak:.0f} MB" for peak in peaks))
    return loaded <= MAX_START_RATIO * bare and cached - loaded <= MAX_CACHE_SECONDS


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def held_objects() -> list[int]:
    """Threads and open files."""
    return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("task", "fd")]


def memory(built: Path, name: str, axes: list[range], calls: int, loads: int) -> bool:
    shapes = list(itertools.product(*axes))
    model, largest = apc.load(built, threads=2), shapes[-1]
    data = np.ones(largest, model.inputs[0].dtype).ravel()

    def run(model: apc.Model, shape: tuple[int, ...]) -> object:
        return model.run({name: data[: np.prod(shape)].reshape(shape)})

    chosen = random.Random(0).sample(shapes, min(calls, len(shapes)))
    run(model, largest)
    before = resident_megabytes()
    for shape in chosen:
        run(model, shape)
    by_shapes = resident_megabytes() - before
    print(f"{len(chosen)} shapes after the largest: {by_shapes:+.1f} MB, from {before:.0f} MB")

    def cycle(times: int) -> tuple[float, list[int]]:
        for _ in range(times):
            run(apc.load(built, threads=2), shapes[0])
        time.sleep(0.1)  # a thread that has been joined stays listed for a moment
        return resident_megabytes(), held_objects()

    (before, held), (after, still_held) = cycle(20), cycle(loads)
    threads, files = np.subtract(still_held, held)
    print(f"{loads} loads: {after - before:+.1f} MB, {threads:+} threads, {files:+} open files")
    return by_shapes <= MAX_SHAPES_MB and after - before <= MAX_LOADS_MB and held == still_held


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["start", "memory"])
    parser.add_argument("model", type=Path, help="with one input; an .apc file for memory")
    parser.add_argument("--shape", required=True, help="NAME=SIZE,..., where 1-8 is a range")
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--loads", type=int, default=1000)
    args = parser.parse_args()
    name, _, sizes = args.shape.partition("=")
    ends = [size.split("-") for size in sizes.split(",")]
    axes = [range(int(end[0]), int(end[-1]) + 1) for end in ends]
    if args.what == "start":
        within = start(args.model, name, axes, args.runs)
    else:
        within = memory(args.model, name, axes, args.calls, args.loads)
    sys.exit(None if within else "past a limit")


if __name__ == "__main__":
    main()
