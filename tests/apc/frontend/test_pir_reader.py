"""Every kind of type and attribute is read as Paddle meant it, or refused."""

import math

import numpy as np
import pytest

import apc
from apc.frontend.pir.reader import read_pir
from support import SHARED, assert_same, in_child, need_model, need_module
from tiny_models import Pir, X

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64".split()
CASTS = dict(zip(DTYPES, DTYPES[1:] + DTYPES[:1], strict=True))
SPECIAL = [1.5, math.inf, -math.inf, math.nan, 0.1]


def export(path, function, dtypes):
    paddle = need_module("paddle")
    specs = [paddle.static.InputSpec([None, 3], dtype, name=dtype) for dtype in dtypes]
    paddle.jit.save(paddle.jit.to_static(function, specs, full_graph=True), str(path))


def cast_to(dtype):
    def cast(x):
        return x.astype(dtype)

    return cast


def constants(x):
    import paddle

    return [
        paddle.nn.functional.leaky_relu(x, 0.1),
        paddle.full([2], -math.inf),
        paddle.full([2], math.nan),
        paddle.full([2], True, "bool"),
        paddle.full([2], 0.1, "float64"),
        paddle.assign(np.array(SPECIAL, "float32")),
        paddle.assign(np.array(SPECIAL, "float64")),
        paddle.assign(np.array([2**53, -3])),
        paddle.assign(np.array([True, False])),
    ]


def export_all(folder):
    for source, target in CASTS.items():
        export(folder / source, cast_to(target), [source])
    export(folder / "constants", constants, ["float32"])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    need_module("paddle")
    in_child(export_all, folder := tmp_path_factory.mktemp("exported"))
    return folder


def test_the_dtypes_that_paddle_writes(exported):
    for source, target in CASTS.items():
        graph = exported / f"{source}.json"
        program = read_pir(graph, graph.read_bytes())
        assert [(name, *declared) for name, _, declared in program.feeds] == [
            (source, source, (-1, 3))
        ]
        assert [op.attributes["dtype"] for op in program.ops] == [target]


def test_the_numbers_that_paddle_writes(exported):
    expected = [result.numpy() for result in constants(need_module("paddle").to_tensor(X))]
    model = apc.compile(exported / "constants.json")
    assert_same(model.run({"float32": X}), expected, tolerance=0)


def test_published_graphs_hold_no_unreadable_attribute_that_matters():
    need_model("published/pir-uvdoc")
    for graph in (SHARED / "models" / "published").glob("pir-*/inference.json"):
        ops = read_pir(graph, graph.read_bytes()).ops
        values = {(name, type(v).__name__) for op in ops for name, v in op.attributes.items()}
        assert {name for name, kind in values if kind == "Unreadable"} == {"place"}


def leaky_relu(folder, slope):
    g = Pir()
    return g.save(folder, y=g.op("leaky_relu", g.input("x", -1, 3), negative_slope=slope))


@pytest.mark.parametrize(
    "slope", [{"#": "0.a_f32", "D": 2}, {"#": "1.a_scalar", "D": ["float32", 2.0]}]
)
def test_other_spellings_of_a_float(tmp_path, slope):
    results = apc.compile(leaky_relu(tmp_path, slope)).run({"x": X})
    assert_same(results, [np.where(X < 0, 2 * X, X)])


@pytest.mark.parametrize(
    ("slope", "kind"),
    [
        ({"#": "1.a_scalar", "D": ["complex64", 1.0, 2.0]}, apc.UnsupportedError),
        ({"#": "1.a_scalar", "D": ["float32", None]}, apc.UnsupportedError),
        ({"#": "0.a_novel", "D": 2.0}, apc.UnsupportedError),
        ({"#": "0.a_array", "D": [{"#": "0.a_c64", "D": [1, 2]}]}, apc.UnsupportedError),
        ({"#": "0.a_f32", "D": None}, apc.ModelError),
        ({"#": "0.a_f32", "D": "2"}, apc.ModelError),
        ({"#": "0.a_bool", "D": "false"}, apc.ModelError),
    ],
)
def test_an_attribute_is_never_guessed(tmp_path, slope, kind):
    with pytest.raises(kind, match=r"negative_slope = <|damaged: expected"):
        apc.compile(leaky_relu(tmp_path, slope))
