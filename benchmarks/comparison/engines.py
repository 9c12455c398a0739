"""Each engine as `load(folder, threads) -> run`, where `run(feed)` gives NumPy outputs.

Each imports its library itself, so that a process holds only the engine that it measures.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

Run = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def graph_file(folder: Path) -> Path:
    return next(p for p in (folder / "inference.json", folder / "inference.pdmodel") if p.exists())


def apc(folder: Path, threads: int) -> Run:
    import apc

    return apc.compile(graph_file(folder), threads=threads).run


def _paddle_files(folder: Path) -> tuple[Path, Path | None]:
    weights = folder / "inference.pdiparams"
    return graph_file(folder), weights if weights.exists() else None


def paddle(folder: Path, threads: int) -> Run:
    from apc.verify.paddle_reference import Predictor, paddle_config

    config = paddle_config(*_paddle_files(folder))
    config.switch_ir_optim(True)
    config.set_cpu_math_library_num_threads(threads)
    config.enable_onednn()
    return Predictor(config).run


def reference(folder: Path) -> Run:
    """Paddle's plain kernels, with no graph rewriting, define the right answer."""
    from apc.verify.paddle_reference import paddle_reference

    return paddle_reference(*_paddle_files(folder)).run


def onnxruntime(folder: Path, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnxruntime.InferenceSession(
        folder / "inference.onnx", options, ["CPUExecutionProvider"]
    )
    return partial(model.run, None)


def openvino(folder: Path, threads: int) -> Run:
    sys.modules["openvino_telemetry"] = None  # or else it reports usage over the network
    import openvino

    graph = graph_file(folder)
    source = graph if graph.suffix == ".pdmodel" else folder / "inference.onnx"
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(source, "CPU", config).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


ENGINES = {"apc": apc, "paddle": paddle, "onnxruntime": onnxruntime, "openvino": openvino}
