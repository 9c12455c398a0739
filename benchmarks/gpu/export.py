"""Exports a workload with Paddle's answers: export.py FOLDER OCR_MODELS all|small NAME

It runs in a process of its own, so that Paddle and PyTorch never share one.
"""

import io
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import paddle
from cases import HALF, SQUARE, TARGETS
from paddle import nn

sys.path.append(str(Path(__file__).parent.parent / "comparison"))

from case_files import save_case
from engines import reference
from networks import linear
from workloads import Workload, copy_model, workloads


class SquareMatmul(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.project = linear(4096, 4096)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return nn.functional.relu(self.project(x))


def rewrite_as_float16(network: nn.Layer, folder: Path) -> None:
    """A CPU build of Paddle refuses to export a float16 matmul, so the saved files are changed."""
    graph = folder / "inference.json"
    graph.write_text(graph.read_text().replace('"0.t_f32"', '"0.t_f16"'))
    network.to(dtype="float16")
    with graph.with_suffix(".pdiparams").open("wb") as file:
        for weight in sorted(network.parameters(), key=lambda weight: weight.name):
            data = io.BytesIO()
            paddle.save(weight.value().get_tensor(), data, use_binary_format=True)
            file.write(data.getvalue())


def export(workload: Workload, folder: Path, half: bool) -> None:
    """A float16 model's answers are those of the same numbers in float32."""
    network = None
    if isinstance(workload.source, Path):
        copy_model(workload.source, folder)
    else:
        network = workload.network()
        if half:
            for weight in network.parameters():
                weight.set_value(weight.astype("float16").astype("float32"))
        workload.save(network, folder)
    dims = {name: sizes.split() for name, sizes in workload.shapes.items()}
    (folder / "dims.txt").write_text(json.dumps(dims))
    run = reference(folder)
    for case in workload.cases:
        feed = workload.feed(case)
        if half:
            feed = {name: x.astype(np.float16) for name, x in feed.items()}
        answers = run({name: x.astype(np.float32) if half else x for name, x in feed.items()})
        save_case(folder, case.values(), feed, answers)
    if network is not None:
        if half:
            rewrite_as_float16(network, folder)
        (folder / "twin").mkdir()
        weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
        np.savez(folder / "twin" / "weights.npz", **weights)


def all_cases(name: str, workload: Workload) -> list[dict[str, int]]:
    """Those of the CPU comparison, and those that have a target."""
    cases = list(workload.cases)
    for target in TARGETS:
        if target.workload == name:
            case = dict(zip(cases[0], target.sizes, strict=True))
            if case not in cases:
                cases.append(case)
    return cases


def main() -> None:
    root, ocr_models, extent, name = sys.argv[1:]
    known = workloads(Path(ocr_models) if ocr_models else None)
    known = {name.partition("/")[2]: workload for name, workload in known.items()}
    known[SQUARE] = Workload(SquareMatmul, {"x": "n 4096"}, [{"n": 33}])
    workload = known[name.removesuffix(HALF)]
    cases = workload.cases[:1] if extent == "small" else all_cases(name, workload)
    print("exporting", name, flush=True)
    partial = Path(root, f"{name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    export(replace(workload, cases=cases), partial, name.endswith(HALF))
    partial.rename(Path(root, name))


if __name__ == "__main__":
    main()
