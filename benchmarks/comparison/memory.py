"""The peak resident memory of a process that loads an exported model and runs its cases."""

import argparse
import resource
import subprocess
import sys
from pathlib import Path

from case_files import cases_in, load_feed
from engines import ENGINES


def peak_megabytes(engine: str, folder: Path) -> int:
    run = ENGINES[engine](folder, threads=2)
    for path in cases_in(folder):
        run(load_feed(path))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="folders that compare.py has run")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(peak_megabytes(args.worker, *args.models))
        return
    for folder in args.models:
        for engine in ("apc", "openvino"):
            command = [sys.executable, __file__, folder, f"--worker={engine}"]
            peak = subprocess.run(command, capture_output=True, text=True).stdout.strip() or "-"
            print(f"{folder.name:16} {engine:9} {peak:>5} MB")


if __name__ == "__main__":
    main()
