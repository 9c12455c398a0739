"""The CUDA runtime on the mock driver, with two kernels that are written in NumPy."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from foreign import Borrowed, Foreign, OldForeign
from mock_driver import LEGACY
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.dialects.gpu import LaunchFuncOp

import apc
from ap_dialects import host
from ap_dialects.expr import ceil_div, symbol
from ap_dialects.host.attributes import texts_attr
from ap_dialects.index import INDEX
from ap_dialects.target import CUDA
from ap_dialects.tensors import FLOAT32, INT32, INT64
from ap_passes.host.builder import HostBuilder
from ap_passes.host.signature import declare_weight
from ap_passes.kernel.builder import memory_type
from apc.runtime.cuda import runner
from host_programs import declare_symbol, declare_tensor, gpu_variant
from support import DEMO, ROOT, assert_same

SCALE = np.array([1, 2, 3], np.float32)
ILLEGAL_ADDRESS, UNSUPPORTED_PTX = 700, 222


def floats(memory, rows):
    return memory[: 12 * rows].view(np.float32).reshape(rows, 3)


def scale(grid, block, shared, arguments):
    rows, x, weights, scaled, status = arguments
    assert (grid, block, shared) == ((1, (rows + 3) // 4, 1), (32, 4, 1), 65536)
    floats(scaled, rows)[:] = floats(x, rows) * floats(weights, 1)
    if np.isinf(floats(x, rows)).any():
        status.view(np.int64)[0] = 1


def shift(grid, block, shared, arguments):
    rows, by, source, result = arguments
    floats(result, rows)[:] = floats(source, rows) + by


def expected(x):
    return [x * SCALE - len(x), x * SCALE + 7]


@cache
def artifact(checks=False, dtype="float32"):
    k = HostBuilder(CUDA, ["S0"])
    rows = symbol("S0")

    def launch(kernel, shared, *arguments):
        k.place(
            LaunchFuncOp(
                SymbolRefAttr(kernel),
                list(map(k.index, [1, ceil_div(rows, 4), 1])),
                list(map(k.index, [32, 4, 1])),
                kernelOperands=[k.index(rows), *arguments],
                dynamicSharedMemorySize=k.constant(shared, INT32).ssa,
            )
        )

    declare_symbol(k, "S0", label=StringAttr("rows"))
    x = declare_tensor(k, host.InputOp, "x", 0, [rows, 3], dtype)
    y = declare_tensor(k, host.OutputOp, "y", 0, [rows, 3], dtype)
    z = declare_tensor(k, host.OutputOp, "z", 1, [rows, 3], dtype)
    declare_weight(k, np.zeros(256, np.uint8))  # so that the next is not at the block's start
    weight = declare_weight(k, SCALE)
    [arena] = k.declare(
        host.ArenaOp, (), [memory_type(FLOAT32)], sizes=host.SizesAttr.of(268 * rows)
    )
    scaled = k.view(arena, k.index(256 * rows), FLOAT32)
    status = k.index(0)
    if checks:
        [status] = k.declare(host.StatusOp, (), [memory_type(INT64)])
        text = texts_attr(["x is infinite"])
        k.declare(host.FailureOp, (), [INDEX, memory_type(INT64)], text=text)
    launch("scale", 65536, x, weight, scaled, status)
    launch("shift", 0, k.index(-rows), scaled, y)
    launch("shift", 0, k.index(7), scaled, z)
    ptx = f".entry scale({'.param ' * 5}) .entry shift({'.param ' * 4})"
    return apc.Artifact([gpu_variant(k, ptx)])


@pytest.fixture
def load(gpu):
    gpu.kernels |= {"scale": scale, "shift": shift}
    return lambda device=0, **options: apc.Model(artifact(**options), device=device)


@pytest.fixture
def new_stream(gpu):
    streams = []
    yield lambda: streams.append(gpu.new_stream()) or streams[-1]
    for stream in streams:
        gpu.end_stream(stream)


def data(rows, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, 3), np.float32)


def on_host(outputs):
    return [np.asarray(output) for output in outputs]


def test_host_arrays_go_in_and_out_and_stay_valid(load):
    model, inputs = (
        load(),
        [data(rows, seed) for seed, rows in enumerate([5, 5, 0, 5, 99, 0, 5, 1])],
    )
    results = [model.run({"x": x.astype(np.float64)}) for x in inputs]
    del model
    for outputs, x in zip(results, inputs, strict=True):
        assert [type(output) for output in outputs] == [np.ndarray] * 2
        assert_same(outputs, expected(x))


def test_weights_are_uploaded_once_and_a_repeated_shape_is_one_graph(load, gpu):
    model = load()
    for seed in range(6):
        assert_same(model.run({"x": data(9, seed)}), expected(data(9, seed)))
    counted = "cuMemcpyHtoDAsync cuLaunchKernel cuGraphInstantiateWithFlags cuGraphLaunch"
    assert [gpu.calls[name] for name in counted.split()] == [1 + 6, 3, 1, 5]
    assert len({words[3] for name, words in gpu.launched if name == "scale"}) == 1  # one arena


def test_a_graph_follows_its_memory_by_updating_only_the_nodes_that_moved(load, gpu):
    model, inputs = load(), [Foreign(gpu, data(9, seed), LEGACY) for seed in range(5)]
    held = [model.run({"x": x}) for x in inputs]
    assert gpu.calls["cuGraphExecKernelNodeSetParams"] == 3 * 3
    for seed, outputs in enumerate(held):
        assert_same(on_host(outputs), expected(data(9, seed)))
    model.run({"x": data(500)})  # the arena moves
    assert_same(model.run({"x": data(9)}), expected(data(9)))
    assert gpu.calls["cuGraphInstantiateWithFlags"] == 1


def test_graphs_and_memory_are_bounded_over_many_shapes(load, gpu, monkeypatch):
    monkeypatch.setattr(runner, "MAX_PLANS", 4)
    model = load()
    for rows in range(1, 30):
        for _ in range(2):
            assert_same(model.run({"x": data(rows)}), expected(data(rows)))
    assert (gpu.leaks().count("executable"), gpu.leaks().count("memory")) == (4, 2)


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
@pytest.mark.parametrize("rows", [0, 1, 6])
def test_device_arrays_pass_with_no_copy_in_the_order_of_their_streams(
    load, gpu, new_stream, kind, rows
):
    model, (producer, consumer) = load(), (new_stream(), new_stream())
    x = kind(gpu, data(rows), producer)
    outputs = [Borrowed(gpu, y, consumer) for y in model.run({"x": x})]
    x.overwrite(data(rows, 1))
    assert_same([y.read() for y in outputs], expected(data(rows)))
    assert [count for name, count in gpu.calls.items() if "Memcpy" in name] == [1]
    if rows:
        [(_, first), (_, second), _] = gpu.launched
        assert (first[1], second[3]) == (x.address, outputs[0].address)


@pytest.mark.parametrize("consumer", [None, LEGACY, "ended"])
def test_an_output_is_not_reused_while_its_consumer_may_still_read_it(load, gpu, consumer):
    model, stream = load(), gpu.new_stream() if consumer == "ended" else consumer
    output = Borrowed(gpu, model.run({"x": Foreign(gpu, data(4), LEGACY)})[0], stream)
    assert_same([output.read()], expected(data(4))[:1])
    if consumer == "ended":
        gpu.end_stream(stream)
    address = output.address
    del output
    assert address not in gpu.blocks
    assert gpu.calls["cuCtxSynchronize"] == (consumer == "ended")


def test_the_mock_reports_a_race(gpu, new_stream):
    x = Foreign(gpu, data(4), LEGACY)
    gpu.read(x.address, 4, stream := new_stream())
    assert gpu.violations.pop().startswith("a race")
    gpu.order(stream, LEGACY)


def test_enqueue_does_not_wait_and_keeps_what_the_gpu_still_needs(load, gpu, new_stream):
    model, streams, producer = load(), [new_stream(), 0], new_stream()
    model.run({"x": data(8)})
    waits = gpu.calls["cuStreamSynchronize"]
    results = [
        model.enqueue({"x": Foreign(gpu, data(8, seed), producer)}, streams[seed % 2])
        for seed in range(5)
    ]
    assert (gpu.calls["cuStreamSynchronize"], gpu.calls["cuEventSynchronize"]) == (waits, 0)
    results.append(model.enqueue({"x": Foreign(gpu, data(70), producer)}, 0))  # a larger arena
    for seed, outputs in enumerate(results[:5]):
        read = [Borrowed(gpu, y, producer).read() for y in outputs]
        assert_same(read, expected(data(8, seed)))
    del model
    assert_same(on_host(results[-1]), expected(data(70)))


def test_enqueue_gets_only_so_far_ahead(load, gpu):
    model = load()
    for seed in range(3 * runner.MAX_PENDING):
        model.enqueue({"x": Foreign(gpu, data(2, seed), LEGACY)}, LEGACY)
    assert sum(block.pool is None for block in gpu.blocks.values()) <= runner.MAX_PENDING


def test_one_model_feeds_another_across_streams(load, gpu, new_stream):
    class Stream:
        handle = new_stream()

        def __cuda_stream__(self):
            return 0, self.handle

    first, second, x = load(), load(), Foreign(gpu, data(5), LEGACY)
    outputs = second.enqueue({"x": first.enqueue({"x": x}, Stream())[1]}, new_stream())
    assert repr(outputs[0]) == "DeviceArray(float32 [5, 3] on CUDA device 0 (Mock))"
    assert_same(on_host(second.run({"x": outputs[1]})), expected(expected(expected(data(5))[1])[1]))
    assert_same(on_host(first.enqueue({"x": data(3)}, 0)), expected(data(3)))
    assert not gpu.calls["cuCtxSynchronize"]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", ml_dtypes.bfloat16])
def test_every_type_passes_by_dlpack(load, gpu, dtype):
    gpu.kernels |= dict.fromkeys(gpu.kernels, lambda *_: None)
    model = load(dtype=np.dtype(dtype).name)
    y, _ = model.enqueue({"x": np.zeros((2, 3), dtype)}, 0)

    class Relay:
        __dlpack__, __dlpack_device__ = y.__dlpack__, y.__dlpack_device__

    assert model.enqueue({"x": Relay()}, 0)[0].dtype == dtype
    if dtype is not ml_dtypes.bfloat16:  # which NumPy's DLPack lacks
        assert Borrowed(gpu, y, LEGACY).read().dtype == dtype
    del Relay.__dlpack__, Relay.__dlpack_device__


def test_a_misaligned_device_input_is_copied(load, gpu):
    x = Foreign(gpu, data(6), LEGACY, offset=12)
    assert_same(on_host(load().run({"x": x})), expected(data(6)))
    assert gpu.launched[0][1][1] % 256 == 0


def test_inputs_that_do_not_fit_leave_the_model_usable(load, gpu):
    model = load(checks=True)
    gpu.capacity = 1 << 20
    for x, cause in [
        (Foreign(gpu, data(4), LEGACY, device=1), "is on CUDA device 1, but the model is on"),
        (Foreign(gpu, np.zeros((4, 3)), LEGACY), "has dtype float64, but the model needs float32"),
        (Foreign(gpu, np.asfortranarray(data(4)), LEGACY), "must be C-contiguous"),
        (Foreign(gpu, data(4).T.copy(), LEGACY), r"axis 1 to be 3: x: float32 \[rows, 3\]"),
        (Foreign(gpu, data(4) * np.inf, LEGACY), "x is infinite"),
        (data(10_000), r"not enough GPU memory for the inputs 'x' \(10000, 3\)"),
        (data(3_700), "not enough GPU memory"),
        (data(2**18), r"scale would need a grid of \(1, 65536, 1\)"),
    ]:
        for run in (model.run, lambda feed: model.enqueue(feed, 0)):
            with pytest.raises(apc.InputError, match=cause):
                run({"x": x})
            assert_same(model.run({"x": data(4)}), expected(data(4)))
    for feed in ({}, {"x": data(1), "y": data(1)}, [data(1)]):
        with pytest.raises(apc.InputError, match="inputs are 'x'"):
            model.run(feed)
    for stream in (None, 2, -1, "0"):
        with pytest.raises(apc.InputError, match="must be a CUDA stream or its handle"):
            model.enqueue({"x": data(1)}, stream)


def test_ctrl_c_does_not_give_inputs_back_while_kernels_read_them(load, gpu, monkeypatch):
    def interrupted(*arguments, launch=runner.Launches.launch):
        launch(*arguments)
        raise KeyboardInterrupt

    model, x = load(), Foreign(gpu, data(4), LEGACY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner.Launches, "launch", interrupted)
        model.run({"x": x})
    x.overwrite(data(4, 1))
    assert_same(on_host(model.run({"x": x})), expected(data(4, 1)))


def test_eight_threads_share_one_model(load, gpu):
    model = load(checks=True)

    def work(seed):
        x = data(1 + seed % 5, seed)
        given = Foreign(gpu, x, LEGACY) if seed % 2 else x
        outputs = model.run({"x": given}) if seed % 3 else model.enqueue({"x": given}, 0)
        assert_same(on_host(outputs), expected(x))
        assert gpu.contexts == []

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(80)))


def test_it_is_saved_loaded_and_pickled_with_its_device(load, gpu, tmp_path):
    load().save(tmp_path / "model.apc")
    assert apc.Artifact.read(tmp_path / "model.apc").preferred.ptx.startswith(".entry")
    model = pickle.loads(pickle.dumps(apc.load(tmp_path / "model.apc", device=1)))
    outputs = model.run({"x": Foreign(gpu, data(3), LEGACY, device=1)})
    assert (model.target, outputs[0].__dlpack_device__()) == ("cuda", (2, 1))
    assert_same(on_host(outputs), expected(data(3)))


def test_a_profile_times_each_launch(load):
    model = load()
    for rows, seconds in [(4, 1e-3), (0, 0)]:
        times = [(launch.kernel, time) for launch, time in model.profile({"x": data(rows)})]
        assert times == [(kernel, seconds) for kernel in ("scale", "shift", "shift")]


@pytest.mark.parametrize(
    ("setting", "changes", "cause"),
    [
        ("devices", 0, "there is no CUDA device, or CUDA_VISIBLE_DEVICES hides them all"),
        ("devices", 1, "there is no CUDA device 1: this process sees 1"),
        ("attributes", {75: 7, 76: 5}, r"\(Mock\) is too old: it has compute capability 7.5"),
        ("attributes", {115: 0}, "has no stream-ordered memory pools"),
        ("attributes", {97: 49152}, "scale needs 65536 bytes of shared memory, and CUDA device"),
        ("capacity", 100, "is out of memory: the weights need 320 bytes"),
        ("faults", {"cuModuleLoadData": UNSUPPORTED_PTX}, "the NVIDIA driver is too old"),
        ("faults", {"cuDevicePrimaryCtxRetain": 2}, "the GPU is out of memory"),
    ],
)
def test_a_device_that_cannot_be_used(load, gpu, setting, changes, cause):
    setattr(gpu, setting, getattr(gpu, setting) | changes if type(changes) is dict else changes)
    with pytest.raises(apc.DeviceError, match=cause):
        load(device=1)


def test_a_fault_on_the_gpu_is_reported_with_the_drivers_words(load, gpu):
    model = load()
    gpu.faults["cuLaunchKernel"] = ILLEGAL_ADDRESS
    with pytest.raises(apc.DeviceError, match=r"the text for 700 \(CUDA_ERROR_ILLEGAL_ADDRESS"):
        model.run({"x": data(2)})


def test_a_forked_child_is_told_to_spawn(load, monkeypatch):
    model = load()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: 0)
        with pytest.raises(apc.DeviceError, match="'spawn' method"):
            model.run({"x": data(2)})


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("sys.modules['cuda'] = None", "pip install 'ap-dialects[cuda]'"),
        *([] if Path("/proc/driver/nvidia").exists() else [("pass", "no NVIDIA driver was found")]),
    ],
)
def test_without_the_bindings_or_a_driver_nothing_is_compiled(mock_driver, before, cause):
    script = f"""
import sys, apc
{before}
try:
    apc.compile(sys.argv[1], "cuda")
except apc.DeviceError as error:
    print(error, "xdsl" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, DEMO], text=True)
    assert cause in output and output.endswith("False\n")


@pytest.mark.usefixtures("mock_driver")
def test_exit_frees_nothing_that_a_hook_uses(tmp_path):
    script = """
import atexit, pathlib, sys
atexit.register(lambda: print(model.run(feed)[1].tolist(), gpu.violations))  # it runs last
sys.path += sys.argv[2:]
import apc, mock_driver, test_cuda_runtime as given
(gpu := mock_driver.MockDriver(pathlib.Path(sys.argv[1]))).reset()
gpu.kernels |= {"scale": given.scale, "shift": given.shift}
model, feed = apc.Model(given.artifact()), {"x": [[1, 1, 1]]}
model.run(feed)
"""
    command = [
        sys.executable,
        "-c",
        script,
        tmp_path,
        Path(__file__).parent,
        ROOT / "tests/helpers",
    ]
    assert subprocess.check_output(command, text=True) == "[[8.0, 9.0, 10.0]] []\n"


def test_what_is_only_for_cuda_is_refused_on_a_cpu():
    with pytest.raises(apc.UnsupportedError, match="'float16' is only for the target cuda"):
        apc.compile(DEMO, precision="float16")
    with pytest.raises(apc.UnsupportedError, match="only the target cuda has devices"):
        apc.compile(DEMO, device=1)
    with pytest.raises(apc.UnsupportedError, match="enqueue is for the target cuda"):
        apc.compile(DEMO).enqueue({}, 0)
