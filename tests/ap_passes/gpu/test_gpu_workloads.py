"""The benchmarks' workloads, in the simulator against Paddle and through ptxas.

`APC_ALL_WORKLOADS=1` adds the larger networks.
"""

import os
import sys
from functools import cache

import numpy as np
import pytest

from apc.modules import load_module
from gpu.checking import ARCHITECTURES, assemble, kinds, ptx_of, scheduled
from gpu.simulator import simulate
from support import ROOT, SHARED, assert_same, need_model, need_module, slow, slow_after

need_module("paddle")
sys.path.append(str(ROOT / "benchmarks" / "comparison"))
reference, workloads = need_module("engines").reference, need_module("workloads").workloads

FUSIONS = {
    "matmul_bias_relu": ["matmul"],
    "matmul_long_epilogue": ["matmul"],
    "residual_layer_norm": ["reduce"],
    "rms_norm_rotary": ["reduce"],
    "masked_attention": ["attention"],
    "group_norm_silu": ["reduce"],
}
NETWORKS = (
    "decoder_block ocr_cls encoder ocr_det ocr_rec resnet50 mobilenet_v3 shufflenet_v2".split()
)
EVERYTHING = bool(os.environ.get("APC_ALL_WORKLOADS"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def export(name):
        known = workloads(SHARED / "models")
        workload = known[f"{'fusion' if name in FUSIONS else 'model'}/{name}"]
        if name.startswith("ocr"):
            return workload, need_model(name)
        workload.save(workload.network(), folder := tmp_path_factory.mktemp(name))
        return workload, folder

    return export


@pytest.mark.parametrize("name", [*FUSIONS, *map(slow, NETWORKS[: None if EVERYTHING else 2])])
def test_the_simulator_gives_paddles_answer(exported, name):
    (workload, folder), ran = exported(name), []
    dims = tuple(f"{name}={sizes}" for name, sizes in workload.shapes.items())
    feed = workload.feed(workload.cases[0])
    results = simulate(scheduled(load_module(folder), dims=dims), feed, ran)
    assert_same(
        results, list(map(np.asarray, reference(folder)(feed))), 1e-4 if name in NETWORKS else 1e-5
    )
    assert name in NETWORKS or kinds(ran) == FUSIONS[name]


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", slow_after(1, [*FUSIONS, *NETWORKS[: None if EVERYTHING else 1]]))
def test_ptxas_keeps_products_in_registers(exported, name, precision):
    ptx = ptx_of(scheduled(load_module(exported(name)[1]), precision=precision))
    for architecture in ARCHITECTURES:
        used = assemble(ptx, architecture)
        spilled = [kernel for kernel, (_, local_bytes) in used.items() if local_bytes]
        assert used and not {"matmul", "conv", "attention"} & set(kinds(spilled)), used
