"""Runs a model on Paddle's plain CPU kernels, which define the right answer.

Paddle ends the process on some errors, so `run_in_child` starts this file as a script. That is why
it imports nothing of `apc`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Location: TypeAlias = str | os.PathLike[str]

_MAX_MESSAGE = 300


class PaddleFailure(Exception):
    pass


def paddle_config(model: Location, weights: Location | None = None) -> Any:
    """`model` is a graph file, or a folder in which each weight has a file of its own."""
    inference = import_module("paddle.inference")
    if Path(model).is_dir():
        config = inference.Config(os.fspath(model))
    else:
        config = inference.Config(os.fspath(model), os.fspath(weights or ""))
    config.disable_glog_info()
    return config


class Predictor:
    """Paddle's predictor, from a feed to outputs. It keeps its state from run to run."""

    def __init__(self, config: Any) -> None:
        self._predictor = import_module("paddle.inference").create_predictor(config)
        self._outputs: list[str] = self._predictor.get_output_names()

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        for name, array in feed.items():
            self._predictor.get_input_handle(name).copy_from_cpu(array)
        self._predictor.run()
        return [self._predictor.get_output_handle(name).copy_to_cpu() for name in self._outputs]


def paddle_reference(model: Location, weights: Location | None = None) -> Predictor:
    """A predictor that rewrites nothing and does not use oneDNN."""
    config = paddle_config(model, weights)
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    # These run even so, and the first loses one of two outputs that are computed alike.
    for step in ("common_subexpression_elimination_pass", "constant_folding_pass"):
        config.delete_pass(step)
    return Predictor(config)


def run_in_child(
    model: Path, weights: Path | None, feed: Mapping[str, Array], runs: int
) -> list[list[Array]]:
    """The outputs of each run of one `paddle_reference`, in another process."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "arrays.npz")
        np.savez(exchange, np.array(list(feed), str), *feed.values())
        if model.suffix.lower() == ".json" and model.is_file():  # Paddle needs it in lower case
            model = shutil.copyfile(model, Path(folder, "graph.json"))
        command = [sys.executable, "-P", __file__, exchange, str(runs), model, weights or ""]
        child = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if child.returncode:
            causes = re.findall(r"^\s*\w*Error: *(\S.*)", child.stderr, re.MULTILINE)
            cause = causes[-1] if causes else f"exit status {child.returncode}"
            raise PaddleFailure(cause[:_MAX_MESSAGE])
        outputs = _load(exchange)
    count = len(outputs) // runs
    return [outputs[run * count : (run + 1) * count] for run in range(runs)]


def _load(path: Path) -> list[Array]:
    with np.load(path) as arrays:
        return [arrays[f"arr_{number}"] for number in range(len(arrays))]


def _child(exchange: str, runs: str, model: str, weights: str) -> None:
    """Replaces the feed in the file `exchange` by the outputs of all the runs."""
    predictor = paddle_reference(model, weights)
    names, *inputs = _load(Path(exchange))
    feed = dict(zip(names.tolist(), inputs, strict=True))
    outputs = [output for _ in range(int(runs)) for output in predictor.run(feed)]
    np.savez(exchange, *outputs)


if __name__ == "__main__":
    _child(*sys.argv[1:])
