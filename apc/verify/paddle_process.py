"""Runs a model on Paddle's plain CPU kernels. That is done in another process, which is this file,
because Paddle ends the process on some errors."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class PaddleFailure(Exception):
    pass


def run_paddle(
    locations: list[str], feed: Mapping[str, NDArray[Any]], runs: int
) -> list[list[NDArray[Any]]]:
    """The outputs of each run of one predictor. `locations` are the arguments of its `Config`."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "arrays.npz"
        np.savez(exchange, np.array(list(feed), str), *feed.values())
        graph = Path(locations[0])
        if graph.suffix.lower() == ".json" and graph.is_file():  # Paddle needs it in lower case
            (link := Path(folder) / "graph.json").symlink_to(graph.absolute())
            locations = [str(link), *locations[1:]]
        command = [sys.executable, "-P", __file__, str(exchange), str(runs), *locations]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            causes = re.findall(r"^\s*\w*Error: *(\S.*)", done.stderr, re.MULTILINE)
            cause = causes[-1] if causes else f"exit status {done.returncode}"
            raise PaddleFailure(cause[:300])
        outputs = _load(exchange)
    count = len(outputs) // runs
    return [outputs[run * count : (run + 1) * count] for run in range(runs)]


def _load(path: Path) -> list[NDArray[Any]]:
    with np.load(path) as arrays:
        return [arrays[f"arr_{number}"] for number in range(len(arrays))]


def _main(exchange: str, runs: str, *locations: str) -> None:
    inference = import_module("paddle.inference")
    config = inference.Config(*locations)
    config.disable_glog_info()
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    # These run even so, and the first loses one of two outputs that are computed alike.
    for step in ("common_subexpression_elimination_pass", "constant_folding_pass"):
        config.delete_pass(step)
    predictor = inference.create_predictor(config)
    names, *inputs = _load(Path(exchange))
    outputs: list[NDArray[Any]] = []
    for _ in range(int(runs)):
        for name, array in zip(names.tolist(), inputs, strict=True):
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        handles = map(predictor.get_output_handle, predictor.get_output_names())
        outputs += [handle.copy_to_cpu() for handle in handles]
    np.savez(exchange, *outputs)


if __name__ == "__main__":
    _main(*sys.argv[1:])
