"""Times every command, as a new process, on the demo model and on others.

    python benchmarks/commands.py ocr_rec/ x=1,3,48,320

Each model is followed by the shape of its one input. The table is Markdown.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DEMO = Path(__file__).parent.parent / "examples" / "demo_model"
REPEAT_SECONDS = 2
MOST_RUNS = 5

COLD = "apc inspect MODEL"
COMMANDS = [
    "python -c 'import numpy'",
    "apc --help",
    COLD,
    "apc run MODEL -i INPUT=x.npy -o y.npz",
    "apc build MODEL -o model.apc",
    "apc build MODEL -o model.o",
    "apc inspect model.apc",
    "apc run model.apc -i INPUT=x.npy -o y.npz",
    "apc bench model.apc -i INPUT=x.npy --runs 10 --profile",
    "apc verify MODEL -i INPUT=x.npy --against interpreter",
    "apc inspect MODEL --graph model.dot",
    "apc inspect MODEL --dump ir",
]


def measure(command: str, folder: str) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time."""

    def clocks() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"APC_CACHE_DIR": f"{folder}/cache", "PATH": path}
    before = clocks()
    subprocess.run(
        command, shell=True, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL
    )
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def column(model: Path, binding: str) -> dict[str, tuple[float, float]]:
    """The best of a few runs of each command that is quick."""
    name, _, shape = binding.partition("=")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "MODEL").symlink_to(model.resolve())
        x = np.random.default_rng(0).random([int(size) for size in shape.split(",")], np.float32)
        np.save(Path(folder, "x.npy"), x)
        times = {f"`{COLD}`, compiling": measure(COLD, folder)}
        for command in COMMANDS:
            runs: list[tuple[float, float]] = []
            while len(runs) < MOST_RUNS and sum(wall for wall, _ in runs) < REPEAT_SECONDS:
                runs.append(measure(command.replace("INPUT", name), folder))
            times[f"`{command}`"] = min(runs)
    return times


def main() -> None:
    given = zip(map(Path, sys.argv[1::2]), sys.argv[2::2], strict=True)
    cases = [(DEMO, "image=1,3,32,100"), *given]
    columns = [column(*case) for case in cases]
    print(f"| Seconds (CPU seconds) | {' | '.join(model.name for model, _ in cases)} |")
    print(f"|{'---|' * (len(cases) + 1)}")
    for command in columns[0]:
        entries = ("{:.2f} ({:.2f})".format(*times[command]) for times in columns)
        print(f"| {command} | {' | '.join(entries)} |")


if __name__ == "__main__":
    main()
