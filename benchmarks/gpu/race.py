"""Check every workload on a GPU against Paddle's answer, and race it against PyTorch.

Inputs are on the device, every engine runs in PyTorch's current stream, and a time is the median
of rounds of back-to-back calls between two device events. The engines take turns. A wrong answer
has no time. It exits with an error if apc is wrong or misses a target.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import HALF, SQUARE, TARGETS, WORKLOADS
from translation import translate
from twins import TWINS, load_weights

import apc

sys.path.append(str(Path(__file__).parent.parent / "comparison"))

from case_files import case_name, cases_in, load_answers, load_feed

ROUNDS = 7
SECONDS_PER_ROUND = 0.03
TOLERANCES = {"float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 8e-2}
"""For the relative L2 error. Each of the last three is about twenty of its roundings."""
ENGINES = ("apc", "eager", "compiled")
RIVALS = {
    "eager": "eager",
    "compiled": "torch.compile",
    "copy": "a copy's bandwidth",
    "cublas": "cuBLAS",
}

Call = Callable[[], Any]
Row = dict[str, float]
"""Microseconds, by engine."""


def seconds_per_call(call: Call, calls: int, device: str) -> float:
    if device == "cpu":
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - began) / calls
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


def race(calls: dict[str, Call], device: str) -> Row:
    counts = {
        engine: max(1, round(SECONDS_PER_ROUND / seconds_per_call(call, 3, device)))
        for engine, call in calls.items()
    }
    times: dict[str, list[float]] = {engine: [] for engine in calls}
    for _ in range(ROUNDS):
        for engine, call in calls.items():
            times[engine].append(seconds_per_call(call, counts[engine], device))
    return {engine: statistics.median(samples) * 1e6 for engine, samples in times.items()}


def worst_error(call: Call, expected: list[np.ndarray]) -> float:
    """Over three calls, since apc launches, records a graph and replays it in turn."""
    errors = []
    for _ in range(3):
        for output, wanted in zip(call(), expected, strict=True):
            result = torch.from_dlpack(output).cpu().double().numpy()
            if result.shape != wanted.shape:
                return np.inf
            errors.append(np.linalg.norm(result - wanted) / np.linalg.norm(wanted))
    return float(np.max(errors))


def correct_calls(
    calls: dict[str, Call], expected: list[np.ndarray], tolerance: float
) -> dict[str, Call]:
    right = {}
    for engine, call in calls.items():
        try:
            error = worst_error(call, expected)
            if error <= tolerance:
                right[engine] = call
            else:
                print(f"  {engine} is WRONG: its relative error is {error:.1e}")
        except Exception:
            print(f"  {engine} FAILED:", traceback.format_exc(limit=-3))
    return right


def run_case(name: str, model: apc.Model, path: Path, precision: str, args: Any) -> Row:
    device = args.device
    arrays = load_feed(path)
    expected = load_answers(path)
    feed = {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}
    if twin := TWINS.get(name.removesuffix(HALF)):
        weights = load_weights(path.parent, device)
        eager = partial(twin, weights)
    else:
        eager = translate(path.parent, {key: x.shape for key, x in arrays.items()}, device)
    if device == "cpu":
        ours = partial(model.run, feed)
    else:
        ours = partial(model.enqueue, feed, torch.cuda.current_stream().cuda_stream)
    torch.compiler.reset()
    compiled = torch.compile(eager, dynamic=False, fullgraph=True, **args.compile_options)
    calls = {"apc": ours, "eager": partial(eager, **feed), "compiled": partial(compiled, **feed)}

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    narrow = precision in ("float16", "bfloat16")
    with torch.autocast(device, getattr(torch, precision) if narrow else None, enabled=narrow):
        tolerance = TOLERANCES["float16" if name.endswith(HALF) else precision]
        calls = correct_calls(calls, expected, tolerance)
        itemsize = model.outputs[0].dtype.itemsize
        moved = sum(x.nbytes for x in arrays.values()) + sum(y.size for y in expected) * itemsize
        source, copy = (torch.zeros(moved // 2, dtype=torch.uint8, device=device) for _ in range(2))
        calls["copy"] = partial(copy.copy_, source)  # it reads and writes as many bytes in all
        if name == SQUARE + HALF:
            calls["cublas"] = partial(torch.matmul, feed["x"], weights["project.weight"].mT)
        return race(calls, device)


def run_workload(name: str, args: Any) -> dict[str, Row]:
    folder = args.folder / name
    precision = "float32" if name.endswith(HALF) else args.precision
    dims = json.loads((folder / "dims.txt").read_text())  # sizes still vary, but some are tied
    try:
        model = apc.compile(folder, args.device, precision=precision, dims=dims)
    except apc.Error as error:
        print(f"{name} FAILED: {error}")
        return {name: {}}
    rows = {}
    for path in sorted(cases_in(folder), key=lambda path: path.stat().st_size):
        title = f"{name} {path.stem}"
        row = rows[title] = run_case(name, model, path, precision, args)
        columns = (f"{row[engine]:.1f}" if engine in row else "-" for engine in ENGINES)
        print(f"{title:40}", *(f"{text:>10}" for text in columns), flush=True)
    return rows


def outcome(row: Row | None, rival: str, least: float) -> tuple[str, str]:
    """The measured speed, and the verdict."""
    if row is None:
        return "-", "not run"
    if "apc" not in row or rival not in row:
        return "-", "MISSED"
    speed = row[rival] / row["apc"]
    return f"{speed:.2f}x", "met" if speed >= least else "MISSED"


def report_targets(rows: dict[str, Row]) -> bool:
    """Whether none that was run is missed."""
    print("\n| Workload | Against | Target | Measured | |\n|---|---|--:|--:|---|")
    verdicts = []
    for target in TARGETS:
        case = f"{target.workload} {case_name(target.sizes)}"
        row = rows.get(case)
        for rival, least in target.speeds.items():
            measured, verdict = outcome(row, rival, least)
            print(f"| {case} | {RIVALS[rival]} | {least:.2f}x | {measured} | {verdict} |")
            verdicts.append(verdict)
    return "MISSED" not in verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only workloads whose name holds one of these")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "apc-gpu")
    parser.add_argument("--ocr-models", default="", help="a folder with ocr_det, ocr_rec, ocr_cls")
    parser.add_argument(
        "--precision", choices=TOLERANCES, default="float32", help="for the float32 models"
    )
    parser.add_argument("--compile-mode", default="default", help="torch.compile's mode")
    parser.add_argument("--json", type=Path, help="also write the times here")
    parser.add_argument(
        "--rehearse", action="store_true", help="test this command on the CPU, at small sizes"
    )
    args = parser.parse_args()
    args.device = "cpu" if args.rehearse else "cuda"
    extent = "small" if args.rehearse else "all"
    args.compile_options = (
        {"backend": "aot_eager"} if args.rehearse else {"mode": args.compile_mode}
    )
    if not args.rehearse and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; --rehearse runs without one")

    names = [name for name in WORKLOADS if any(part in name for part in args.names or [""])]
    if not args.ocr_models and any(name.startswith("ocr") for name in names):
        print("The OCR models are left out: give --ocr-models.")
        names = [name for name in names if not name.startswith("ocr")]
    args.folder /= extent
    exporter = [sys.executable, Path(__file__).with_name("export.py"), args.folder, args.ocr_models]
    for name in names:
        if not (args.folder / name).exists():
            subprocess.run([*exporter, extent, name], check=True)

    machine = "A rehearsal on the CPU" if args.rehearse else torch.cuda.get_device_name()
    print(f"{machine}, PyTorch {torch.__version__}, {args.precision}")
    print(f"{'microseconds':40}", *(f"{engine:>10}" for engine in ENGINES))
    sys.setrecursionlimit(20_000)  # a translation goes as deep as its network
    torch.backends.cudnn.benchmark = True
    rows: dict[str, Row] = {}
    with torch.no_grad():
        for name in names:
            rows |= run_workload(name, args)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    is_fast = report_targets(rows) or args.rehearse
    if wrong := [case for case, row in rows.items() if "apc" not in row]:
        sys.exit(f"apc has no right answer for {', '.join(wrong)}")
    sys.exit(None if is_fast else "a target is missed")


if __name__ == "__main__":
    main()
