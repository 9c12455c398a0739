"""Compiled kernels under the CUDA runtime: the mock driver hands each launch to the simulator."""

import pickle
from functools import partial

import numpy as np
import pytest
from foreign import Foreign
from mock_driver import LEGACY
from xdsl.dialects.gpu import LaunchFuncOp
from xdsl.rewriter import InsertPoint, Rewriter

import apc
from ap_dialects import host, index
from ap_dialects.expr import symbol
from ap_dialects.program import main_of
from apc.reference import Reference
from apc.tools import bench
from gpu import simulator
from gpu.checking import scheduled
from graphs import Graph
from support import DEMO, assert_same
from tiny_models import WEIGHT, Pir, X, dense_layer, write_pir
from version1 import VERSION_1

A, B = WEIGHT, 3 * WEIGHT[::-1]


@pytest.fixture
def compile_for_mock(gpu):
    def compile(source, **options):
        modules = {}

        def observe(step, module):
            if step == "ap-schedule-gpu":
                modules[step] = module.clone()

        model = apc.compile(source, "cuda", observe=observe, **options)
        for kernel in {launch.kernel for launch in model.interface.launches}:
            gpu.kernels[kernel] = partial(simulator.launch, *modules.values(), kernel)
        return model

    return compile


def test_the_demo_model_by_launches_and_as_a_graph(compile_for_mock, gpu):
    model = compile_for_mock(DEMO, dims={"image": ["batch", 3, None, "width"]})
    reference, rng, held = Reference(DEMO), np.random.default_rng(0), []
    for shape in [(2, 3, 9, 21)] * 3 + [(1, 3, 16, 37)]:
        image = rng.standard_normal(shape, np.float32)
        held.append(model.enqueue({"image": Foreign(gpu, image, LEGACY)}, 0))
        assert_same([np.asarray(y) for y in held[-1]], reference.run({"image": image}), 2e-5)
    assert gpu.calls["cuGraphLaunch"] == 2 and gpu.calls["cuGraphExecKernelNodeSetParams"] > 0


def test_a_failure_in_a_kernel_leaves_the_model_usable(compile_for_mock, gpu, tmp_path):
    g = Pir()
    rows = g.op("embedding", g.input("ids", -1, dtype="int64"), g.weight("table", WEIGHT))
    model = compile_for_mock(g.save(tmp_path, rows=rows))
    with pytest.raises(apc.InputError, match=r"embedding.*index is 7, and the axis has size 3"):
        model.run({"ids": [0, 7]})
    with pytest.raises(apc.InputError, match="the index is -1, and"):
        model.enqueue({"ids": Foreign(gpu, np.array([-1]), LEGACY)}, 0)
    for ids in ([2, 0], []):
        assert_same(model.run({"ids": ids}), [WEIGHT[ids]])


def test_state_stays_on_the_gpu_across_streams_and_failures(compile_for_mock, gpu, tmp_path):
    g = Pir()
    rows = g.op("embedding", g.input("ids", 1, dtype="int64"), g.weight("table", WEIGHT))
    model = compile_for_mock(g.save(tmp_path, y=g.op("add_", g.weight("sum", WEIGHT[:1]), rows)))
    session, on_gpu = model.session(), {"ids": Foreign(gpu, np.array([1]), LEGACY)}
    results = model.run({"ids": [2]}) + model.enqueue(on_gpu, 0) + model.run(on_gpu)
    with pytest.raises(apc.InputError, match="embedding"):
        model.run({"ids": [3]})
    uploads = gpu.calls["cuMemcpyHtoDAsync"]
    results += model.run({"ids": [2]})
    assert gpu.calls["cuMemcpyHtoDAsync"] == uploads + 1
    assert [type(y) is np.ndarray for y in results] == [True, False, False, True]
    results += pickle.loads(pickle.dumps(model)).run({"ids": [0]})
    assert_same(
        list(map(np.asarray, results)), list(WEIGHT[[0, 2, 1, 1, 2, 0], None].cumsum(0)[1:])
    )
    assert_same([np.asarray(*session.enqueue(on_gpu, 0))], [WEIGHT[:1] + WEIGHT[1]])


def test_a_precision_is_cached_saved_pickled_and_profiled(compile_for_mock, tmp_path):
    weight = np.random.default_rng(0).standard_normal((3, 4), np.float32)
    graph, x = write_pir(tmp_path, weight=weight), np.resize(X, (40, 3))
    compile_for_mock(graph, precision="bfloat16")
    steps, codes = (
        [],
        [apc.build(graph, "cuda", precision=p).preferred.ptx for p in ("float32", "bfloat16")],
    )
    apc.build(graph, "cuda", precision="bfloat16", progress=steps.append).save(tmp_path / "m.apc")
    assert not steps and ["bf16" in code for code in codes] == [False, True]
    model = pickle.loads(pickle.dumps(apc.load(tmp_path / "m.apc")))
    assert_same(model.run({"x": x}), [dense_layer(x, weight)], 2**-7)
    assert sum(kernel.seconds for kernel in bench.profile(model, {"x": x}, 1)) == 1e-3


@pytest.fixture
def difference():
    """A scheduled module that gives `a - b` and a matmul, in two launches."""
    g = Graph()
    rows = g.size()
    a, b = g.input(rows, 4), g.input(rows, 4)
    return scheduled(g.module([a - b, g.matmul(a, g.weight(4, 4))]))


def launch_of(module, kernel):
    launches = (op for op in main_of(module).body.ops if isinstance(op, LaunchFuncOp))
    [launch] = [op for op in launches if kernel in str(op.kernel)]
    return launch


def run_rewritten(module, gpu):
    """Gives the outputs, and the grid of each kernel that was launched."""
    grids = {}

    def simulate(kernel, grid, *rest):
        grids[kernel.rpartition("_")[0]] = grid
        simulator.launch(module, kernel, grid, *rest)

    model = apc.compile(module.clone(), "cuda")
    gpu.kernels |= {
        each.kernel: partial(simulate, each.kernel) for each in model.interface.launches
    }
    return model.run({"x0": A, "x1": B}), grids


def test_a_launch_that_is_removed_does_not_run(difference, gpu):
    assert set(run_rewritten(difference, gpu)[1]) == {"loop", "matmul"}
    Rewriter.erase_op(launch_of(difference, "matmul"))
    outputs, grids = run_rewritten(difference, gpu)
    assert list(grids) == ["loop"]
    assert_same(outputs[:1], [A - B])


def test_a_launch_runs_with_the_grid_that_it_is_given(difference, gpu):
    launch = launch_of(difference, "loop")
    sizes = host.SizesAttr.of(2 * symbol("S0") + 1)
    blocks = host.SizeOp.create(result_types=[index.INDEX], properties={"sizes": sizes})
    Rewriter.insert_op(blocks, InsertPoint.before(launch))
    launch.operands[0] = blocks.result
    outputs, grids = run_rewritten(difference, gpu)
    assert grids["loop"] == (2 * len(A) + 1, 1, 1)
    assert_same(outputs[:1], [A - B])


def test_a_launch_runs_with_the_arguments_that_it_is_given(difference, gpu):
    launch = launch_of(difference, "loop")
    a, b = (n for n, value in enumerate(launch.operands) if isinstance(value.owner, host.InputOp))
    launch.operands[a], launch.operands[b] = launch.operands[b], launch.operands[a]
    assert_same(run_rewritten(difference, gpu)[0][:1], [B - A])


def test_a_version_1_file_still_loads_and_launches(gpu):
    """The simulator cannot run PTX, so its kernels do nothing here."""
    model = apc.load(VERSION_1 / "dense-cuda.apc")
    gpu.kernels |= {launch.kernel: lambda *_: None for launch in model.interface.launches}
    for _ in range(2):
        assert [y.shape for y in model.run({"ids": [0, 1], "x": X})] == [(2, 4), (2, 4)]
    assert len(gpu.launched) == 2 * gpu.calls["cuGraphAddKernelNode"] > 0
    [(_, lookup), (_, matmul), (_, softmax)] = gpu.launched[:3]
    assert (lookup[0], matmul[0], matmul[2]) == (2, 2, 1)  # S0, broadcast(S0, S1), varies(S1)
    weights = lookup[2]
    assert (matmul[3], softmax[2]) == (weights + 64, weights + 128)
    assert (softmax[1], softmax[3]) == (matmul[4], lookup[4])  # the arena, and an output


def test_an_unknown_precision_is_refused(tmp_path):
    with pytest.raises(apc.UnsupportedError, match="float8"):
        apc.build(write_pir(tmp_path), "cuda", precision="float8")
