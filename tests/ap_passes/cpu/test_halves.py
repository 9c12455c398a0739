"""float16 and bfloat16: conversions bit for bit, and models against float32."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from xdsl.context import Context

import apc
from ap_dialects import ap, pd_op
from ap_dialects.expr import expr
from ap_dialects.expr.indexing import exprs
from ap_dialects.interpreter import interpret
from ap_dialects.support.text import text_of
from ap_dialects.target import CPUS
from ap_dialects.tensors import FLOAT32, HALVES, named_dtype
from ap_passes.decompose.decomposer import as_constant
from ap_passes.pipelines import CpuPipeline
from apc.backend.native import emit_assembly
from apc.modules import load_module, parse_module
from apc.reference import Reference
from graphs import EVERY_SCHEDULE, HOST, Graph, compile_module, run_guarded
from support import DEMO, slow
from tiny_models import PIR_TYPES, weight_bytes

ELEMENTS = {"float16": "f16", "bfloat16": "bf16"}
each_half = pytest.mark.parametrize("half", list(map(named_dtype, HALVES)), ids=HALVES)


def conversions(half):
    g = Graph()
    return g.module([g.input(g.size(), dtype=half).cast(FLOAT32), g.input(g.size()).cast(half)])


def assert_identical(result, wanted):
    """Bit for bit, but for which NaN it is."""
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    is_nan, bits = np.isnan(wanted), f"u{wanted.itemsize}"
    np.testing.assert_array_equal(np.isnan(result), is_nan)
    np.testing.assert_array_equal(result[~is_nan].view(bits), wanted[~is_nan].view(bits))


@each_half
@pytest.mark.parametrize(
    "processor", [EVERY_SCHEDULE[0], HOST], ids=lambda processor: processor.name
)
@np.errstate(all="ignore")
def test_every_half_widens_and_every_tie_rounds_to_even(half, processor):
    halves = np.arange(2**16 + 3).astype(np.uint16).view(half)
    exact = halves.astype(np.float32)
    ties = np.append(exact[:-1] / 2 + exact[1:] / 2, np.float32([65520, 3.4e38, 1e-45]))
    bits = np.concatenate([exact, ties]).view(np.uint32)
    floats = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
    wide, narrow = run_guarded(compile_module(conversions(half), processor), [halves, floats])
    assert_identical(wide, exact)
    assert_identical(narrow, floats.astype(half))


@each_half
@pytest.mark.parametrize("name", CPUS)
def test_no_conversion_calls_a_run_time_library(half, name):
    CpuPipeline(processor=name).apply(Context(), module := conversions(half))
    assembly = emit_assembly(module, CPUS[name])
    assert not re.search(r"__(extend|trunc|gnu_)", assembly)
    has_instructions = half == np.float16 and name not in ("x86-64", "x86-64-v2")
    assert bool(re.search(r"vcvtph2ps|fcvtl", assembly)) == has_instructions


@each_half
def test_halves_are_moved_compared_and_cast(half):
    g = Graph()
    x, picks = g.input(g.size(), 19, dtype=half), g.input(5, dtype="int64")
    table = g.weight(9, 19).cast(half)
    rounded = (x.cast(FLOAT32) / 3).cast(half).cast(FLOAT32)
    outputs = [
        x.transpose(1, 0),
        x.pad(1, 3, 2, 0.1),
        table.take(abs(picks), 0),
        (x < 0.5).where(x, -x),
        x.cast(np.dtype("int32")),
        picks.cast(half),
        rounded.reduce("max", [1]),
        g.matmul(x.cast(FLOAT32), g.weight(19, 1) * 0 + 1).cast(half),
    ]
    g.check(outputs, [1], [21], tolerance=0)


@each_half
def test_the_interpreter_sums_half_products_in_float32(half):
    g = Graph()
    x, ones = g.input(1, 4096, 1, dtype=half), g.tracer.full(1, [4096, 1, 1], half)
    conv = ap.ConvOp(x.value, ones.value, [ap.Slide(4096, 1, 1, expr(0))], exprs([1]), 1)
    module = g.module([g.matmul(x.transpose(0, 2, 1), x), g.tracer.emit(conv)])
    for result in interpret(module, [np.ones((1, 4096, 1), half)]):
        assert_identical(result, np.full((1, 1, 1), 4096, half))


@each_half
def test_a_half_product_is_refused_on_a_cpu(half):
    g = Graph()
    x = g.input(4, 4, dtype=half)
    with pytest.raises(apc.UnsupportedError, match=f"no ap.matmul in {half}"):
        compile_module(g.module([g.matmul(x, x)]))


def run_both(text, half, x):
    module = parse_module(text.replace("HALF", ELEMENTS[half.name]).replace("NAME", half.name))
    feed = {"input0": np.asarray(x).astype(half)}
    return apc.compile(module).run(feed), Reference(module).run(feed)


@each_half
def test_nothing_overflows_or_vanishes_inside_a_formula(half):
    text = """func.func @main(%x: tensor<2x4096xHALF>)
        -> (tensor<2x4096xHALF>, tensor<2x4096xHALF>) {
      %a = pd_op.layer_norm(%x, none, none) {epsilon = 1.0e-12} : tensor<2x4096xHALF>
      %b = pd_op.softmax(%x) : tensor<2x4096xHALF>
      func.return %a, %b : tensor<2x4096xHALF>, tensor<2x4096xHALF>
    }"""
    signs = np.resize([1.0, -1.0], 4096)
    for normal, shares in run_both(text, half, [signs * 2**15, signs * 0]):
        assert_identical(normal, np.array([signs, signs * 0]).astype(half))
        powers = np.exp(32 * (signs - 1))  # a softmax clips at -64
        assert_identical(shares, np.array([powers / 2048, signs**2 / 4096]).astype(half))


@each_half
def test_only_a_cast_rounds(half):
    text = """func.func @main(%x: tensor<1xHALF>) -> (tensor<1xHALF>, tensor<1xHALF>) {
      %large = pd_op.full() {shape = [1], value = 4096.0, dtype = "NAME"} : tensor<1xHALF>
      %sum = pd_op.add(%x, %large) : tensor<1xHALF>
      %kept = pd_op.subtract(%sum, %large) : tensor<1xHALF>
      %rounded = pd_op.cast(%sum) {dtype = "NAME"} : tensor<1xHALF>
      %lost = pd_op.subtract(%rounded, %large) : tensor<1xHALF>
      func.return %kept, %lost : tensor<1xHALF>, tensor<1xHALF>
    }"""
    for kept, lost in run_both(text, half, [1]):
        assert (kept.item(), lost.item()) == (1, 0)


def save_demo(folder, half, stored):
    """With weights rounded to `half`. As Paddle converts a model, batch norm keeps float32."""
    document = json.loads((DEMO / "inference.json").read_text())
    parameters = [op for op in load_module(DEMO).walk() if isinstance(op, pd_op.ParameterOp)]
    weights = {text_of(op.properties["name"]): as_constant(op).read() for op in parameters}
    for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
        if op["#"] == "p" and not (name := op["A"][3]).startswith("batch_norm"):
            weights[name] = weights[name].astype(half).astype(stored)
            op["O"]["TT"]["D"][0]["#"] = PIR_TYPES[stored.name]
        elif op["#"] == "1.data":
            op["O"][0]["TT"]["D"][0]["#"] = PIR_TYPES[stored.name]
    folder.mkdir()
    (folder / "m.json").write_text(json.dumps(document))
    (folder / "m.pdiparams").write_bytes(weight_bytes(*map(weights.get, sorted(weights))))
    return folder


@pytest.mark.parametrize(("name", "rounding"), [("float16", 2**-11), slow("bfloat16", 2**-8)])
def test_a_half_model_gives_the_rounded_answer_of_float32(name, rounding, tmp_path):
    half = named_dtype(name)
    narrow, wide = (save_demo(tmp_path / kind.name, half, kind) for kind in (half, FLOAT32))
    image = np.random.default_rng(0).standard_normal((2, 3, 16, 21)).astype(half)
    [wanted] = Reference(wide).run({"image": image.astype(np.float32)})
    for model in (apc.compile(narrow), Reference(narrow)):
        [result] = model.run({"image": image})
        assert result.dtype == half
        np.testing.assert_allclose(result.astype(np.float32), wanted, rtol=rounding + 2e-5)


@each_half
def test_the_interpreter_combines_halves_in_a_wider_type(half):
    g = Graph()
    x = g.input(1, 4096, 1, dtype=half).value
    window = ap.WindowOp(x, "add", [ap.Slide(4096, 1, 1, expr(0))], exprs([1]))
    ops = [ap.ReduceOp(x, "add", [1]), window, ap.ReduceOp(x, "max", [1])]
    results = interpret(g.module(list(map(g.tracer.emit, ops))), [np.ones((1, 4096, 1), half)])
    assert [(float(y.item()), y.dtype) for y in results] == [(4096, half), (4096, half), (1, half)]


def test_a_float32_model_does_not_import_bfloat16():
    script = (
        "import sys; from apc.reference import Reference; Reference(sys.argv[1]);"
        "print('ml_dtypes' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, DEMO], text=True) == "False\n"
