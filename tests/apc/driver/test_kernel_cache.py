"""Kernels are built once for each distinct fusion, whatever the model and its weights."""

import numpy as np
import pytest

import apc
from ap_dialects import ap
from ap_dialects.support.locations import named_location
from ap_dialects.tensors import shape_of
from ap_passes.cpu.kernel import schedules
from apc.driver import code_cache, codegen, tasks
from apc.modules import load_module
from graphs import Graph
from support import DEMO


@pytest.fixture(autouse=True)
def built(tmp_path, monkeypatch):
    """The names of the kernels that have been built, and not loaded."""
    names = []
    build = tasks.BuildKernels.__call__

    def noted(task):
        kernels = build(task)
        names.extend(launch.name for launch in kernels.launches)
        return kernels

    monkeypatch.setenv("APC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tasks.BuildKernels, "__call__", noted)
    monkeypatch.setattr(codegen, "usable_cpus", lambda: 1)
    return names


def check_layers(seed, count=3, unused_sizes=0):
    g = Graph(seed)
    for _ in range(unused_sizes):
        g.input(g.size())
    x = g.input(g.size(), 8)
    for _ in range(count):
        x = g.matmul(x, g.weight(8, 8, fan_in=8)).apply(ap.TanhOp)
    return g.check([x], [5] * (unused_sizes + 1))


def test_equal_layers_are_built_once_and_other_weights_and_symbols_need_no_new_code(built):
    check_layers(seed=0)
    assert built == ["matmul"]
    check_layers(seed=1, count=2, unused_sizes=11)
    assert built == ["matmul"]


def test_trained_scalars_share_a_kernel_and_keep_their_own_values(built):
    x = np.array([0, -0.0, 1, -3, 1e9, 1e-40, np.inf, np.nan, 0.3], np.float32)
    for scale, shift in np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32):
        g = Graph()
        y = g.input(g.size()) * float(scale) + float(shift)
        [result] = apc.compile(g.module([y])).run({"x0": x})
        np.testing.assert_array_equal(result, x * scale + shift)
    assert len(built) == 1


def test_fusions_that_differ_in_a_constant_or_in_the_order_of_their_sizes_do_not_share(built):
    g = Graph()
    rows, columns = g.size(), g.size()
    x, y = g.input(rows, columns), g.input(columns, rows)
    outputs = [x.transpose(1, 0) * 2, y.transpose(1, 0) * 2, x * 0.0, x * -0.0]
    model = g.check(outputs, (3, 5))
    assert len(built) == 4
    results = model.run({"x0": np.ones((1, 1), "f"), "x1": np.ones((1, 1), "f")})
    assert [np.signbit(zero).item() for zero in results[2:]] == [False, True]


def test_weights_that_a_fast_algorithm_would_spoil_get_another_kernel(built):
    def compile_with(weights):
        g = Graph()
        x = g.input(1, 16, 16, 32)
        slides = [ap.Slide(3, 1, 1, x.shape[0])] * 2
        filter = g.tracer.constant(weights)
        y = g.tracer.emit(ap.ConvOp(x.value, filter.value, slides, x.shape[1:3], 1))
        return apc.compile(g.module([y]))

    compile_with(np.random.default_rng(0).standard_normal((3, 3, 32, 32), np.float32))
    counter = compile_with(np.ones((3, 3, 32, 32), np.float32))
    assert built == ["winograd", "conv"]
    [counts] = counter.run({"x0": np.ones((1, 16, 16, 32), np.float32)})
    assert (counts[0, 1:-1, 1:-1] == 9 * 32).all()


def test_a_shared_kernel_names_the_op_that_failed(built):
    g = Graph()
    table = g.input(4, 8)
    positions = [g.input(3, dtype="int64") for _ in range(2)]
    outputs = [table.take(each, 0) for each in positions]
    for output, name in zip(outputs, ["first", "second"], strict=True):
        output.value.owner.location = named_location(name)
    model = apc.compile(g.module(outputs))
    assert len(built) == 1
    feed = {"x0": np.ones((4, 8), "f"), "x1": [0, 1, 2], "x2": [0, 9, 2]}
    with pytest.raises(apc.InputError, match=r"^second .* the index is 9, and the axis has size 4"):
        model.run(feed)


def test_a_schedule_that_reads_the_weights_is_asked_for_each_layer(built, own_registrations):
    seen = []

    @schedules(ap.MatmulOp)
    def looks(site, op):
        seen.append(site.body.constant(op.rhs))
        site.host.scratch(shape_of(op.lhs)[0] * 2**50, op.dtype)  # which declining takes back
        return False

    for seed in (0, 1):
        check_layers(seed, count=2)
    assert len({weights.tobytes() for weights in seen}) == len(built) == 4


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", bytes.swapcase])
def test_a_damaged_kernel_is_built_again(built, tmp_path, damage):
    check_layers(seed=0)
    for entry in (tmp_path / "kernels").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        check_layers(seed=0)
    assert built == ["matmul", "matmul"]


def test_no_kernel_is_loaded_from_a_folder_that_others_can_write_to(built, tmp_path):
    check_layers(seed=0)
    (tmp_path / "kernels").chmod(0o777)
    check_layers(seed=0)
    assert built == ["matmul", "matmul"]


def test_the_folder_stays_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "MAX_BYTES", 10_000)
    cache = code_cache.CodeCache()
    for number in range(2000):
        cache.store(str(number), bytes(100))
    assert len(list((tmp_path / "kernels").iterdir())) < 1900


def test_the_file_is_the_same_from_the_cache_and_from_the_whole_module(built, tmp_path):
    module = load_module(DEMO)
    for name, observe in {"cold": None, "warm": None, "observed": lambda *_: None}.items():
        apc.build(module, observe=observe).save(tmp_path / name)
    assert len({(tmp_path / name).read_bytes() for name in ("cold", "warm", "observed")}) == 1
