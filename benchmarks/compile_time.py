"""Times `apc build` as a new process: with an empty cache, and then with other weights.

    python benchmarks/compile_time.py ocr_det/ ocr_rec/ --cold-limit 5 --retrained-limit 2.5

The table is Markdown. It fails if a model passes a limit.
"""

import argparse
import math
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import measure

from ap_dialects.tensors import FLOAT32, dtype_of, shape_of
from ap_dialects.weights import FileAttr
from apc.frontend.files.model_files import files_of, find_graph
from apc.modules import load_module


def retrained(model: Path, folder: Path) -> Path:
    """A copy in which each float32 weight of some size has changed a little."""
    graph = find_graph(model)
    for file in files_of(graph):
        copy = folder / file.relative_to(graph.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    generator = np.random.default_rng(0)
    for op in load_module(folder / graph.name).walk():
        place = op.properties.get("value")
        if not isinstance(place, FileAttr) or dtype_of(op.results[0]) != FLOAT32:
            continue
        count = math.prod(map(int, shape_of(op.results[0])))
        if count:
            weights = np.memmap(place.path.data, FLOAT32, "r+", place.offset.data, count)
            weights *= 1 + generator.random(count, np.float32) / 100
            weights.flush()
    return folder / graph.name


def build_times(model: Path, changed: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "first").symlink_to(find_graph(model).resolve().parent)
        name = find_graph(model).name
        cold, _ = measure(f"apc build first/{name} -o first.apc", folder)
        Path(folder, "second").symlink_to(changed.parent)
        again, _ = measure(f"apc build second/{name} -o second.apc", folder)
    return cold, again


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the median is shown")
    parser.add_argument("--cold-limit", type=float, default=math.inf)
    parser.add_argument("--retrained-limit", type=float, default=math.inf)
    options = parser.parse_args()
    print("| Seconds | Cold | Retrained |\n|---|--:|--:|")
    too_slow: list[str] = []
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            changed = retrained(model, Path(folder))
            runs = [build_times(model, changed) for _ in range(options.runs)]
        cold, again = np.median(runs, axis=0)
        print(f"| {model.name} | {cold:.1f} | {again:.1f} |")
        if cold > options.cold_limit or again > options.retrained_limit:
            too_slow.append(model.name)
    if too_slow:
        sys.exit(f"past a limit: {', '.join(too_slow)}")


if __name__ == "__main__":
    main()
