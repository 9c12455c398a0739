"""Running a compiled model: inputs as they come, outputs, threads and processes."""

import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import apc
from apc.reference import Reference
from support import DEMO, assert_same, need
from tiny_models import WEIGHT, Pir, X, dense_layer, write_pir


@pytest.fixture(scope="module")
def demo():
    return apc.compile(DEMO, threads=2)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return apc.compile(write_pir(tmp_path_factory.mktemp("dense")), threads=2)


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    g = Pir()
    rows = g.op("embedding", g.input("ids", -1, dtype="int32"), g.weight("table", WEIGHT))
    return apc.compile(g.save(tmp_path_factory.mktemp("lookup"), rows=rows))


def image(batch=2, width=160):
    return np.random.default_rng(width).standard_normal((batch, 3, 32, width), np.float32)


def refusal(model, feed):
    with pytest.raises(apc.InputError) as caught:
        model.run(feed)
    return str(caught.value)


FORMS = {
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.frombuffer(b"0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "list": lambda x: x.tolist(),
    "float64": lambda x: x.astype(np.float64),
    "buffer": memoryview,
    "subclass": lambda x: x.view(np.recarray),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_input_gives_the_same_bits(demo, form):
    given = FORMS[form](x := image())
    assert_same(demo.run({"image": given}), demo.run({"image": image()}), tolerance=0)
    assert np.array_equal(given, x)


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">i4", "int64", "uint64"])
def test_integers_of_any_width(lookup, dense, dtype):
    assert_same(lookup.run({"ids": np.array([2, 0], dtype)}), [WEIGHT[[2, 0]]])
    assert_same(dense.run({"x": abs(X).astype(dtype)}), [dense_layer(abs(X))])


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([2**32 + 1], "holds int64 values that do not fit int32"),
        (np.array([2**64 - 1], "uint64"), "holds uint64 values that do not fit int32"),
        ([1.0], "has dtype float64, but the model needs int32"),
        (["1"], "has dtype <U1, but the model needs int32"),
        (None, "has dtype object, but the model needs int32"),
        ([[1], [1, 2]], "cannot be made a"),
        ([[1]], "has shape (1, 1), but the model needs rank 1: ids: int32 [S0]"),
    ],
)
def test_an_input_that_cannot_be_converted(lookup, ids, cause):
    assert refusal(lookup, {"ids": ids}).startswith(f"input 'ids' {cause}")


def test_wrong_names(dense):
    assert refusal(dense, {"X": X}) == "the model's inputs are 'x', but was given 'X'"
    assert refusal(dense, {"x": X, "z": X}).endswith("but was given 'x', 'z'")
    assert refusal(dense, {}).endswith("but was given none")
    for feed in (X, [X], None):
        assert refusal(dense, feed).startswith("expected a dict from input names to arrays")


def test_wrong_sizes(demo, tmp_path):
    assert refusal(demo, {"image": np.zeros((1, 32, 8, 3))}) == (
        "input 'image' has shape (1, 32, 8, 3), but the model needs axis 1 to be 3: "
        "image: float32 [S0, 3, S1, S2]"
    )
    g = Pir()
    a, b, c = (g.input(name, -1, -1) for name in "abc")
    model = apc.compile(g.save(tmp_path, y=g.op("add", g.op("matmul", a, b), c)))
    feed = {"a": np.ones((2, 3)), "b": np.ones((3, 4)), "c": np.ones((2, 4))}
    assert refusal(model, feed | {"b": np.ones((5, 4))}) == (
        "input 'b' has shape (5, 4), but the model needs axis 0 to be 3, like axis 1 of input 'a'"
    )
    assert refusal(model, feed | {"c": np.ones((2, 6))}) == (
        "input 'b' has shape (3, 4) and input 'c' has shape (2, 6), but add (op 4, output '%5') "
        "would have to broadcast the sizes 4 and 6. For axis 1 of 'b', 6 would do."
    )
    assert_same(model.run(feed), [np.full((2, 4), 4, np.float32)])


def test_an_output_too_large_to_allocate(tmp_path):
    g = Pir()
    product = g.op("matmul", g.input("a", -1, -1), g.input("b", -1, -1))
    model = apc.compile(g.save(tmp_path, y=product))
    feed = {"a": np.empty((2**30, 0), np.float32), "b": np.empty((0, 2**30), np.float32)}
    assert "not enough memory" in refusal(model, feed)
    assert_same(model.run({"a": X, "b": WEIGHT}), [X @ WEIGHT])


@pytest.mark.parametrize("index", [3, -1, 2**31 - 1])
def test_an_index_out_of_range_leaves_the_model_usable(lookup, index):
    assert "embedding (op 2" in refusal(lookup, {"ids": [0, index]})
    assert_same(lookup.run({"ids": [1]}), [WEIGHT[[1]]])


def test_an_empty_batch(dense, demo):
    assert_same(dense.run({"x": X[:0]}), [dense_layer(X[:0])])
    assert "would get a size of 0, and needs at least 1" in refusal(demo, {"image": image(0)})


@pytest.mark.parametrize("rows", [2, 100_000])
def test_outputs_and_their_views_stay_valid_while_held(rows, tmp_path):
    model = apc.compile(write_pir(tmp_path))
    inputs = [np.full((rows, 3), number, np.float32) for number in range(9)]
    holders = [lambda y: y, lambda y: y[1:].T, memoryview] * 3
    held = []
    for hold, x in zip(holders, inputs, strict=True):
        held.append(hold(model.run({"x": x})[0]))
        model.run({"x": -x})[0].fill(99)
    del model
    gc.collect()
    for hold, x, output in zip(holders, inputs, held, strict=True):
        assert np.array_equal(output, hold(dense_layer(x)))


def test_results_are_the_same_bits_on_every_run_and_thread_count(demo):
    feed = {"image": image(3, 401)}
    expected = demo.run(feed)
    assert_same(expected, Reference(DEMO).run(feed))
    for threads in (1, 2, 3, 7):
        model = apc.compile(DEMO, threads=threads)
        for _ in range(3):
            assert_same(model.run(feed), expected, tolerance=0)


def test_eight_threads_share_one_model(demo):
    feeds = [{"image": image(1 + n % 3, 40 + 50 * n)} for n in range(8)]
    expected = [demo.run(feed) for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        for results, wanted in zip(pool.map(demo.run, feeds * 25), expected * 25, strict=True):
            assert_same(results, wanted, tolerance=0)


def test_a_forked_child_runs_and_drops_its_parents_model():
    script = """
import os, sys, numpy, apc
model, feed = apc.compile(sys.argv[1], threads=2), {"image": numpy.ones((4, 3, 32, 400))}
[before], child = model.run(feed), os.fork()
assert numpy.array_equal(model.run(feed)[0], before)
del model
sys.exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script, DEMO], check=True, timeout=300)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def test_workers_sleep_when_idle_and_end_with_their_model():
    tasks = Path("/proc/self/task")
    need(tasks.exists(), str(tasks))
    model, others = apc.compile(DEMO, threads=4), set(tasks.iterdir())
    model.run({"image": image(4, 400)})
    workers = set(tasks.iterdir()) - others
    assert len(workers) == 3

    def activity():
        """Each worker's state, and how often it has left the processor."""
        lines = [line for task in workers for line in (task / "status").read_text().splitlines()]
        return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

    def asleep_throughout():
        before = activity()
        time.sleep(0.2)
        return activity() == before and before.count("State:\tS (sleeping)") == 3

    assert any(asleep_throughout() for _ in range(50))
    del model
    wait_until(lambda: not any(task.exists() for task in workers))


def test_the_runtime_imports_no_xdsl():
    script = """
import importlib, pkgutil, sys, apc.runtime
for module in pkgutil.iter_modules(apc.runtime.__path__, "apc.runtime."):
    importlib.import_module(module.name)
assert "apc.runtime.model" in sys.modules and "xdsl" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
