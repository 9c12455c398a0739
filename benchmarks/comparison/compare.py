"""Time apc beside Paddle Inference, ONNX Runtime and OpenVINO, and check every answer.

Each engine runs alone in a process, and the engines take turns round by round, so that drift in
the machine falls on all alike. A time is the best round's median. A wrong answer has no time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from engines import ENGINES

SECONDS_PER_CASE = 0.6
TOLERANCE = 1e-4

Times = dict[str, dict[str, float]]
"""Milliseconds, by case and engine."""


def is_right(outputs: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    return len(outputs) == len(expected) and all(
        a.shape == b.shape and np.linalg.norm(a - b.astype(float)) <= TOLERANCE * np.linalg.norm(b)
        for a, b in zip(outputs, expected, strict=True)
    )


def time_engine(engine: str, folder: Path, threads: int) -> dict[str, float]:
    run, medians = ENGINES[engine](folder, threads), {}
    for path in sorted(folder.glob("*.npz")):
        feed = dict(np.load(path))
        expected = [feed.pop(name) for name in list(feed) if name.startswith("arr_")]
        samples, deadline = [], time.perf_counter() + SECONDS_PER_CASE
        while len(samples) < 7 or time.perf_counter() < deadline:
            start = time.perf_counter()
            run(feed)
            samples.append(time.perf_counter() - start)
        if is_right(run(feed), expected):
            medians[path.stem] = statistics.median(samples[2:]) * 1e3
    return medians


def race(folder: Path, threads: int, rounds: int) -> Times:
    times: Times = {path.stem: {} for path in sorted(folder.glob("*.npz"))}
    for engine in list(ENGINES) * rounds:
        command = [sys.executable, __file__, f"--folder={folder}", f"--threads={threads}"]
        done = subprocess.run([*command, f"--worker={engine}"], capture_output=True, text=True)
        medians = json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else {}
        for case, median in medians.items():
            times[case][engine] = min(median, times[case].get(engine, median))
    return times


def speedup(row: dict[str, float]) -> float | None:
    """Over the fastest peer; 0 where apc has no right answer, and None where no peer has."""
    peers = [ms for engine, ms in row.items() if engine != "apc"]
    return min(peers) / row.get("apc", np.inf) if peers else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only workloads whose name holds one of these")
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.gettempdir()) / "apc-workloads"
    )
    parser.add_argument("--ocr-models", default="", help="a folder with ocr_det, ocr_rec, ocr_cls")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the times here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print("\n" + json.dumps(time_engine(args.worker, args.folder, args.threads)))
        return

    exporter = Path(__file__).with_name("workloads.py")
    subprocess.run(
        [sys.executable, exporter, args.folder, args.ocr_models, *args.names], check=True
    )
    print(f"{'ms':44}", *(f"{engine:>11}" for engine in ENGINES), "   speed-up")
    results: Times = {}
    for folder in sorted({path.parent for path in args.folder.glob("*/*/*.npz")}):
        name = f"{folder.parent.name}/{folder.name}"
        if not args.names or any(part in name for part in args.names):
            for case, row in race(folder, args.threads, args.rounds).items():
                results[f"{name} {case}"] = row
                ratio = f"{speedup(row):10.2f}x" if speedup(row) else f"{'-':>11}"
                cells = (f"{row[e]:11.3f}" if e in row else f"{'-':>11}" for e in ENGINES)
                print(
                    f"{name + ' ' + case:44}",
                    *cells,
                    ratio,
                    flush=True,
                )
    for group in ("model", "fusion"):
        found = (speedup(row) for key, row in results.items() if key.startswith(group))
        if (ratios := [ratio for ratio in found if ratio is not None]) and all(ratios):
            mean = statistics.geometric_mean(ratios)
            print(f"{group}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
