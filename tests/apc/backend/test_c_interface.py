"""A model as an object file, a header and weights."""

import copy
import ctypes
import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest

import apc
from ap_dialects.program import main_of, set_squeezed_axes
from ap_dialects.target import CPUS
from ap_dialects.tensors import MAX_RANK, named_dtype
from ap_passes.decompose.rules.selection import true_positions
from apc.backend import c_export
from apc.backend.targets import runs_here
from apc.cli.options import open_artifact
from c_programs import Example, call, compile_c
from graphs import Graph
from support import DEMO, need, need_program
from tiny_models import WEIGHT, Pir, X, after, dense_layer, write_pir, write_stateful

DTYPES = "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64".split()
PLAIN_TARGET = "x86-64-v3" if runs_here(CPUS["x86-64-v3"]) else "cpu"
"""valgrind does not know AVX-512."""


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )

    @staticmethod
    def of(array, shape=None):
        shape = array.shape if shape is None else shape
        return Tensor(array.ctypes.data, DTYPES.index(array.dtype.name), len(shape), shape)

    def read(self):
        dtype, shape = np.dtype(DTYPES[self.dtype]), self.shape[: self.rank]
        data = ctypes.string_at(self.data, int(np.prod(shape)) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape)


class Library:
    """The interface as another language would call it. A failure gives its message."""

    def __init__(self, source, folder, **options):
        self.artifact, self.weights = apc.build(source, **options), folder / "net.weights"
        c_export.export(self.artifact, folder / "net.o", "net")
        flags = "-shared -fPIC -DAPC_API= -fsanitize=undefined -fsanitize-undefined-trap-on-error"
        compile_c("cc", *flags.split(), "net.o", "-xc", "net.h", "-o", "net.so", folder=folder)
        self.c, self.error = ctypes.CDLL(folder / "net.so"), ctypes.create_string_buffer(1024)
        self.c.net_model.restype = self.c.apc_open.restype = ctypes.POINTER(ctypes.c_char)
        self.c.apc_open_mapped.restype = self.c.apc_open.restype
        self.c.apc_run.restype = ctypes.POINTER(Tensor)

    def open(self, weights=None, threads=2, function="apc_open"):
        path = os.fsencode(weights or self.weights)
        self.context = getattr(self.c, function)(self.c.net_model(), path, threads, self.error)
        return self if self.context else self.error.value.decode()

    def run(self, *tensors):
        inputs = (Tensor * len(tensors))(*tensors)
        outputs = self.c.apc_run(self.context, inputs, len(tensors), self.error)
        count = len(self.artifact.preferred.signature.public_outputs)
        return outputs[:count] if outputs else self.error.value.decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.c.apc_close(self.context)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    return Library(write_pir(folder), folder)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    artifact = apc.build(DEMO, PLAIN_TARGET)
    return Example(artifact, tmp_path_factory.mktemp("demo")), apc.Model(artifact)


def valgrind():
    options = "--error-exitcode=9 --leak-check=full --errors-for-leak-kinds=all --fair-sched=yes"
    return [need_program("valgrind"), *options.split()]


def image(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(1, 3, 32, 100), (3, 3, 1, 1)])
def test_the_example_gives_the_same_bits_as_python(demo, shape):
    example, model = demo
    [result], [expected] = example.run([image(*shape)]), model.run({"image": image(*shape)})
    np.testing.assert_array_equal(result, expected, strict=True)


def test_valgrind_finds_no_invalid_access_and_no_leak_on_a_ragged_shape(demo):
    example, model = demo
    x = image(3, 3, 13, 37)
    [result] = example.run([x], under=valgrind())
    np.testing.assert_allclose(result, *model.run({"image": x}), atol=1e-5)


def test_a_processor_without_a_feature_is_refused(demo):
    example, model = demo
    need(model.target == "x86-64-v3", "AVX2")
    done = example.call([image(1, 3, 8, 8)], [need_program("qemu-x86_64"), "-cpu", "Nehalem"])
    assert done.stderr == "run: the model needs avx, which this processor lacks\n"


def test_two_models_link_into_one_cpp_program_of_two_files(tmp_path):
    for name, weight in {"one": WEIGHT, "other": 2 * WEIGHT}.items():
        artifact = apc.build(write_pir(tmp_path / name, weight=weight))
        c_export.export(artifact, tmp_path / f"{name}.o", name)
    (tmp_path / "show.cpp").write_text("""
        #include "other.h"
        #include <memory>
        void show(const apc_model *model, const char *weights) {
          std::unique_ptr<apc_context, decltype(&apc_close)> context(
              apc_open(model, weights, 2, nullptr), apc_close);
          const float row[] = {1, 2, 3};
          const apc_tensor x = {row, APC_FLOAT32, 2, {1, 3}};
          printf("%g ", *static_cast<const float *>(apc_run(context.get(), &x, 1, nullptr)->data));
        }""")
    (tmp_path / "main.cpp").write_text("""
        #include "one.h"
        #include "other.h"
        #include "one.h"
        void show(const apc_model *, const char *);
        int main() { show(one_model(), "one.weights"), show(other_model(), "other.weights"); }""")
    files = "main.cpp show.cpp one.o other.o".split()
    compile_c("c++", "-std=c++11", "-O2", *files, "-o", "both", folder=tmp_path)
    printed = call("./both", folder=tmp_path).stdout.split()
    assert list(map(float, printed)) == [dense_layer(X, w)[0, 0] for w in (WEIGHT, 2 * WEIGHT)]


def test_files_of_another_build_are_refused(dense, tmp_path):
    c_export.export(apc.build(write_pir(tmp_path, weight=-WEIGHT)), tmp_path / "net.o", "net")
    (tmp_path / "cut").write_bytes(dense.weights.read_bytes()[:-1])
    for path in (tmp_path / "net.weights", tmp_path / "cut", tmp_path):
        assert dense.open(path) == f"{path} is cut short, or is not the weights of this build"
    assert dense.open("absent") == "cannot read absent: No such file or directory"
    (tmp_path / "main.c").write_text('#include "net.h"\nint main(void) { return !net_model(); }')
    done = call("cc", "main.c", dense.weights.with_suffix(".o"), folder=tmp_path)
    assert re.search("undefined reference to `net_.*apc_run", done.stderr)


def test_a_flipped_bit_anywhere_in_the_weights_is_refused(dense, tmp_path):
    good, path = dense.weights.read_bytes(), tmp_path / "damaged"
    size = dense.artifact.preferred.weights.size
    flips = [[place] for place in range(0, 8 * size, 9)] + [[63, 63 + 128 * n] for n in (1, 2, 4)]
    for number, places in enumerate(flips):
        data = bytearray(good)
        for place in places:
            data[place // 8] ^= 1 << place % 8
        path.write_bytes(data)
        message = dense.open(path, function="apc_open_mapped" if number % 3 else "apc_open")
        assert message == f"{path} is damaged: it does not match its checksum"


@pytest.mark.parametrize("function", ["apc_open", "apc_open_mapped"])
def test_only_a_mapped_context_needs_its_file(dense, tmp_path, function):
    (path := tmp_path / "copy").write_bytes(dense.weights.read_bytes())
    with copy.copy(dense).open(path, function=function) as net:
        dense.c.apc_close(dense.open().context)
        is_mapped = str(path) in Path("/proc/self/maps").read_text()
        assert is_mapped == (function == "apc_open_mapped")
        if not is_mapped:
            path.write_bytes(b"")
        np.testing.assert_array_equal(net.run(Tensor.of(X))[0].read(), dense_layer(X))


def test_a_context_is_a_session_and_contexts_share_their_weights(tmp_path):
    c_export.export(apc.build(write_stateful(tmp_path), PLAIN_TARGET), tmp_path / "net.o", "net")
    (tmp_path / "main.c").write_text("""
        #include "net.h"
        static void step(apc_context *context, int64_t id) {
          const apc_tensor x = {&id, APC_INT64, 1, {1}}, *y = apc_run(context, &x, 1, NULL);
          for (int i = 0; y && i < net_model()->output_count; i++)
            for (int n = 0; n < y[i].shape[0]; n++) printf("%g ", ((const float *)y[i].data)[n]);
          puts("");
        }
        int main(void) {
          apc_context *a = apc_open(net_model(), "net.weights", 2, NULL);
          apc_context *b = apc_open(net_model(), "net.weights", 1, NULL);
          bool shares = a->weights == b->weights;
          step(a, 2), step(b, 1), step(a, 7), step(a, 1), step(a, 0), step(a, 2);
          apc_reset(a), step(a, 2), apc_close(a), step(b, 2), apc_close(b);
          return !shares;
        }""")
    compile_c("cc", "main.c", "net.o", folder=tmp_path)
    done = call(*valgrind(), "./a.out", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    histories = [2], [1], None, [2, 1], [2, 1, 0], [2, 1, 0, 2], [2], [1, 2]
    expected = [np.concatenate(after(ids)).tolist() if ids else [] for ids in histories]
    assert [list(map(float, line.split())) for line in done.stdout.splitlines()] == expected


def test_a_context_has_the_threads_that_it_is_asked_for(dense):
    assert dense.open(threads=0) == "threads is 0, but must be from 1 to 1024"
    before = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    with dense.open(threads=4):
        assert len(set(os.listdir("/proc/self/task")) - before) == 3  # noqa: PTH208


TAKES = "; the model takes x: float32 [S0, 3]"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "the model has 1 inputs, but was given 0"),
        ([Tensor.of(X.view("int32"))], f"input 'x' has another dtype{TAKES}"),
        ([Tensor.of(X, (6,))], f"input 'x' has another rank{TAKES}"),
        ([Tensor.of(X, (-2, 3))], f"input 'x' has a negative or too large size{TAKES}"),
        ([Tensor.of(X, (2**62, 3))], f"input 'x' has a negative or too large size{TAKES}"),
        ([Tensor(None, DTYPES.index("float32"), 2, (2, 3))], f"input 'x' has no data{TAKES}"),
        (
            [Tensor.of(X, (3, 2))],
            "input 'x' has shape (3, 2), but the model needs axis 1 to be 3: x: float32 [S0, 3]",
        ),
        (
            [Tensor.of(X, (2**40, 3))],
            f"input 'x' has shape ({2**40}, 3), but the limit is 2**40 elements",
        ),
    ],
)
def test_a_wrong_input_is_explained_and_the_context_stays_usable(dense, inputs, message):
    with dense.open():
        assert dense.run(*inputs) == message
        np.testing.assert_array_equal(dense.run(Tensor.of(X))[0].read(), dense_layer(X))


def test_sizes_that_overflow_are_refused(tmp_path):
    g = Graph()
    column, row = g.input(g.size(), 1), g.input(1, g.size())
    with Library(g.module([g.matmul(column, row).reduce("max", [0])]), tmp_path).open() as net:
        assert "S0 * S1" in net.artifact.preferred.signature.arena_bytes  # or X would be read
        for size in (2**40, 2**28):
            message = net.run(Tensor.of(X, (size, 1)), Tensor.of(X, (1, size)))
            cause = "a size in the model would be out" if size == 2**40 else "there is not enough"
            assert message.startswith(cause)
            assert message.endswith(f"and input 'x1' has shape (1, {size})")


def test_an_output_may_be_the_next_input_and_an_input_may_be_unaligned(tmp_path):
    g = Pir()
    x = g.input("x", -1, -1)
    graph = g.save(tmp_path, y=g.op("matmul", x, x))
    expected = np.eye(40, dtype=np.float32) + np.eye(40, k=7, dtype=np.float32)
    unaligned = np.frombuffer(b"\0" + expected.tobytes(), np.float32, offset=1).reshape(40, 40)
    with Library(graph, tmp_path).open() as net:
        state = [Tensor.of(unaligned)]
        for _ in range(3):
            state, expected = net.run(*state), expected @ expected
            np.testing.assert_array_equal(state[0].read(), expected)


def test_c_accepts_the_shapes_that_python_does_and_gives_the_same_results(tmp_path):
    g = Graph()
    x, y = g.input(1, g.size(), g.size(), 2), g.input(g.size(), g.size(), 1)
    with Library(g.module([g.conv(x, 2, 3, stride=2) + y]), tmp_path).open() as net:
        model, refused = apc.Model(net.artifact), 0
        for a, b, c, d in itertools.product([0, 1, 2, 3, 6], repeat=4):
            feed = {"x0": image(1, a, b, 2), "x1": image(c, d, 1)}
            outputs = net.run(*map(Tensor.of, feed.values()))
            if isinstance(outputs, str):
                refused += 1
                with pytest.raises(apc.InputError, match=f"^{re.escape(outputs)}"):
                    model.run(feed)
            else:
                np.testing.assert_array_equal(outputs[0].read(), *model.run(feed), strict=True)
    assert 100 < refused < 500


def selection(folder):
    """The positive elements less 1, and the places of all that are not 0."""
    g = Pir()
    x = g.input("x", -1)
    mask = g.op("greater_than", x, g.weight("zero", np.zeros(1, np.float32)))
    less = g.op("subtract", g.op("masked_select", x, mask), g.weight("one", np.ones(1, np.float32)))
    return g.save(folder, less=less, places=g.op("nonzero", x))


def test_sizes_may_depend_on_the_data_and_such_an_output_may_be_the_next_input(tmp_path):
    x = np.tile(np.float32([3, -1, 0, 2, 1]), 500)
    with Library(selection(tmp_path), tmp_path).open() as net:
        less = Tensor.of(first := x)
        for _ in range(5):
            less, places = net.run(less)
            np.testing.assert_array_equal(places.read(), np.argwhere(x), strict=True)
            np.testing.assert_array_equal(less.read(), x := x[x > 0] - 1, strict=True)
        assert (x.size, net.run(Tensor.of(first))[0].shape[0]) == (0, 1500)


def test_an_object_file_takes_one_target_and_only_its_weights(tmp_path):
    graph = write_pir(tmp_path)
    apc.build(graph, ["x86-64", "x86-64-v4", "aarch64"]).save(tmp_path / "fleet.apc")
    fleet = apc.Artifact.read(tmp_path / "fleet.apc")
    with pytest.raises(apc.UnsupportedError, match="an object file is for one target"):
        c_export.export(fleet, tmp_path / "net.o", "net")
    chosen = open_artifact(tmp_path / "fleet.apc", target="x86-64")
    from_fleet = [path.read_bytes() for path in c_export.export(chosen, tmp_path / "net.o", "net")]
    alone = c_export.export(apc.build(graph, "x86-64"), tmp_path / "net.o", "net")
    assert from_fleet == [path.read_bytes() for path in alone]


def test_valgrind_finds_no_leak_of_memory_that_a_run_has_grown(tmp_path):
    example = Example(apc.build(selection(tmp_path), PLAIN_TARGET), tmp_path)
    less, places = example.run([np.float32([0, 5, -2, 7, 0])], under=valgrind())
    assert (less.tolist(), places.tolist()) == ([4, 6], [[1], [2], [3]])


@pytest.mark.parametrize("late", [False, True])
def test_an_output_loses_the_axes_that_the_model_squeezes(tmp_path, late):
    g = Graph()
    x = g.input(g.size(), g.size(), 1)
    y = true_positions((x > -9).reshape([x.shape[0] * x.shape[1]])) if late else x + x
    module = g.module([y.reshape([y.shape[0], 1, 1]) if late else y])
    set_squeezed_axes(main_of(module), [[0, 1]])
    with Library(module, tmp_path).open() as net:
        model = apc.Model(net.artifact)
        assert model.outputs[0].is_late == late
        for x in (image(1, 1, 1), image(3, 1, 1), image(1, 2, 1), image(2, 2, 1)):
            [y] = net.run(Tensor.of(x))
            np.testing.assert_array_equal(y.read(), *model.run({"x0": x}), strict=True)
        assert net.run(Tensor.of(X, (0, 1, 1)))[0].shape[:2] == [0, 1]


def test_a_failure_in_mid_run_is_reported(tmp_path):
    g = Graph()
    module = g.module([g.weight(5, 2).take(g.input(g.size(), dtype="int64"), 0)])
    wrong, right = np.array([1, 5]), np.array([4])
    with Library(module, tmp_path).open() as net:
        message = net.run(Tensor.of(wrong))
        assert message.endswith("out of range: the index is 5, and the axis has size 5")
        assert net.run(Tensor.of(right))[0].read().shape == (1, 2)


def test_every_element_type_goes_in_and_comes_out(tmp_path):
    g = Graph()
    inputs = [np.array([0, 1, 1]).astype(named_dtype(name)) for name in DTYPES]
    module = g.module([g.input(3, dtype=x.dtype) for x in inputs])
    results = Example(apc.build(module), tmp_path).run(inputs)
    assert [(y.dtype, y.tolist()) for y in results] == [(x.dtype, x.tolist()) for x in inputs]


def test_names_stay_text(tmp_path):
    g, name = Pir(), '*/ "图" %s%n ??/\n#error \\'
    graph = g.save(tmp_path, **{name: g.op("relu", g.input(name + "x", -1, 3))})
    with Library(graph, tmp_path, dims={name + "x": ["int", 3]}).open() as net:
        message = f"input '{name}x' has shape (3, 2), but the model needs axis 1 to be 3"
        assert net.run(Tensor.of(X, (3, 2))) == f"{message}: {name}x: float32 [int, 3]"
