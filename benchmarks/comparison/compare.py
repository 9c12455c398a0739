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
from case_files import cases_in, load_answers, load_feed
from engines import ENGINES

SECONDS_PER_CASE = 0.6
WARM_UP_RUNS = 2
FEWEST_TIMED_RUNS = 5
TOLERANCE = 1e-4

Times = dict[str, dict[str, float]]
"""Milliseconds, by case and engine."""


def is_right(outputs: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    return len(outputs) == len(expected) and all(
        a.shape == b.shape and np.linalg.norm(a - b.astype(float)) <= TOLERANCE * np.linalg.norm(b)
        for a, b in zip(outputs, expected, strict=True)
    )


def time_engine(engine: str, folder: Path, threads: int) -> dict[str, float]:
    run = ENGINES[engine](folder, threads)
    medians = {}
    for path in cases_in(folder):
        feed = load_feed(path)
        samples = []
        deadline = time.perf_counter() + SECONDS_PER_CASE
        while len(samples) < WARM_UP_RUNS + FEWEST_TIMED_RUNS or time.perf_counter() < deadline:
            start = time.perf_counter()
            run(feed)
            samples.append(time.perf_counter() - start)
        if is_right(run(feed), load_answers(path)):
            medians[path.stem] = statistics.median(samples[WARM_UP_RUNS:]) * 1e3
    return medians


def race(folder: Path, threads: int, rounds: int) -> Times:
    times: Times = {path.stem: {} for path in cases_in(folder)}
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


def format_speedup(row: dict[str, float]) -> str:
    ratio = speedup(row)
    return f"{ratio:.2f}x" if ratio else "-"


def print_row(title: str, row: dict[str, float]) -> None:
    columns = [f"{row[engine]:.3f}" if engine in row else "-" for engine in ENGINES]
    print(f"{title:44}", *(f"{text:>11}" for text in [*columns, format_speedup(row)]), flush=True)


def print_means(results: Times) -> None:
    """A group has none if apc is wrong in any of its cases."""
    for group in ("model", "fusion"):
        speedups = [speedup(row) for title, row in results.items() if title.startswith(group)]
        ratios = [ratio for ratio in speedups if ratio is not None]
        if ratios and all(ratios):
            mean = statistics.geometric_mean(ratios)
            print(f"{group}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")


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
                print_row(f"{name} {case}", row)
    print_means(results)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
