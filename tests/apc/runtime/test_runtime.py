"""Running a compiled model: inputs as they come, and outputs."""

import gc
import math
import mmap
import subprocess
import sys

import numpy as np
import pytest

import apc
from support import DEMO, assert_same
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


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


FORMS = {
    "dlpack": OnlyDlpack,
    "strided dlpack": lambda x: OnlyDlpack(np.asfortranarray(x, np.float64)),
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
    assert np.array_equal(np.from_dlpack(given) if "dlpack" in form else given, x)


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


def test_an_empty_list_has_any_type(lookup):
    assert_same(lookup.run({"ids": []}), [WEIGHT[:0]])


def test_an_array_that_its_library_will_not_lend(dense):
    class Trainable:
        def __dlpack__(self, **_):
            raise BufferError("it has a gradient")

    assert refusal(dense, {"x": Trainable()}).endswith("float32 array: it has a gradient")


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


def test_an_input_too_large_to_convert(dense):
    for rows in (2**46, 2**58):
        huge = np.broadcast_to(X[0], (rows, 3))
        assert refusal(dense, {"x": huge}).startswith("input 'x' cannot be made a float32 array")
    assert_same(dense.run({"x": X}), [dense_layer(X)])


def untouched(*shape):
    """Zeros that take no memory until they are written."""
    no_reserve = 0x4000
    pages = mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE | no_reserve)
    pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.float32).reshape(shape)


def test_32_bit_indices_reach_past_2_to_the_32_elements(tmp_path):
    g = Pir()
    rows = g.op("embedding", g.input("ids", -1, dtype="int32"), g.input("table", -1, 4096))
    table, ids = untouched(2**20 + 2, 4096), np.array([2**20 + 1, 2**17, 1, 2**19], np.int32)
    table[ids] = ids[:, None] + np.arange(4096)
    model = apc.compile(g.save(tmp_path, rows=rows))
    assert_same(model.run({"ids": ids, "table": table}), [table[ids]], tolerance=0)


@pytest.mark.slow
def test_tensors_of_more_than_2_to_the_31_bytes(tmp_path):
    g = Pir()
    x = g.input("x", -1, 1001)
    product = g.op("matmul", x, g.weight("w", np.ones((1001, 1), np.float32)))
    model = apc.compile(g.save(tmp_path, y=g.op("relu", x), sums=product), threads=2)
    x = untouched(2**29 // 1001 + 99, 1001)
    marked = [0, len(x) // 2, len(x) - 50, len(x) - 1]
    x[marked] = np.arange(4 * 1001).reshape(4, 1001) % 97 - 40
    y, sums = model.run({"x": x})
    assert x.nbytes > 2**31 and np.flatnonzero(sums).tolist() == marked
    assert_same([y[marked], sums[marked, 0]], [np.maximum(x[marked], 0), x[marked].sum(1)], 0)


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


def test_the_runtime_imports_no_xdsl():
    script = """
import importlib, pkgutil, sys, apc.model, apc.runtime
for module in pkgutil.iter_modules(apc.runtime.__path__, "apc.runtime."):
    importlib.import_module(module.name)
assert "apc.runtime.cpu" in sys.modules and "xdsl" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
