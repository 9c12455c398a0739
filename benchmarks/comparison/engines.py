"""Each engine as `load(folder, threads) -> run`, where `run(feed)` gives NumPy outputs."""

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


def paddle(folder: Path, threads: int, optimise: bool = True) -> Run:
    from paddle import inference

    weights = folder / "inference.pdiparams"
    config = inference.Config(str(graph_file(folder)), str(weights) if weights.exists() else "")
    config.disable_glog_info()
    config.switch_ir_optim(optimise)
    config.set_cpu_math_library_num_threads(threads)
    (config.enable_onednn if optimise else config.disable_onednn)()
    predictor = inference.create_predictor(config)
    outputs = predictor.get_output_names()

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        for name, value in feed.items():
            predictor.get_input_handle(name).copy_from_cpu(value)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in outputs]

    return run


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
reference = partial(paddle, threads=2, optimise=False)
"""Paddle's plain kernels, with no graph rewriting, define the right answer."""
