"""IR and registrations that are wrong get an error with their place, and never a compiled model."""

import re

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.utils.exceptions import VerifyException

import apc
from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.pd_op.base import declare
from ap_dialects.program import main_of
from ap_dialects.shape_manager import ShapeManager
from ap_passes.cpu.kernel import schedules
from ap_passes.decompose import decomposes
from ap_passes.decompose.decomposer import DecomposePass
from ap_passes.drr import MalformedRule, Rule, register
from ap_passes.shapes.inference import InferShapesPass
from apc.frontend.mappers import maps
from apc.modules import load_module, parse_module
from support import DEMO

X = "tensor<4x3xf32>"
ROWS = "tensor<?x3xf32, #shape.dims<S0, 3>>"
ARGUMENTS = f"%x: {X}, %w: tensor<3x6xf32>, %rows: {ROWS}, %image: tensor<1x1x4x4xf32>"


def program(line, result=X, attributes=""):
    """`line` is the third, and gives %y."""
    return (
        "shape.SymbolicDim @S0\n"
        f"func.func @main({ARGUMENTS}) -> {result} attributes {{{attributes}}} {{\n"
        f"  {line}\n"
        f"  func.return %y : {result}\n"
        "}\n"
    )


def compiled(text, folder):
    (path := folder / "wrong.mlir").write_text(text)
    return apc.compile(path)


IMAGE = "tensor<?x?x?x?xf32>"
WRONG_OPS = [
    ("pd_op.softmax(%x) {axes = 0}", X, "no attribute axes; did you mean axis?"),
    ("pd_op.relu(%x) {alpha = 0.1}", X, "no attribute alpha"),
    ("pd_op.softmax(%x) {axis = 0.0}", X, "but must be an integer"),
    ("pd_op.softmax(%x) {axis = true}", X, "but must be an integer"),
    ("pd_op.softmax(%x) {axis = 2}", X, "rank 2 has no axis 2"),
    ("pd_op.softmax(%x) {found = 2}", X, "must be a #shape.dims"),
    ("pd_op.gelu(%x) {approximate = 7}", X, "must be true or false"),
    ("pd_op.flip(%x) {axis = [0.5]}", X, "a list, each element an integer"),
    ("pd_op.flip(%x) {axis = 0}", X, "must be a list"),
    ('pd_op.conv2d(%image, %image) {padding_algorithm = "same"}', IMAGE, "did you mean SAME?"),
    ('pd_op.prelu(%x, %x) {mode = "elements"}', X, "mode cannot be 'elements'"),
    ("ap.exp %x {fast}", X, "no attribute fast"),
    ('ap.scan %x {kind = "add", axis = 0, revrse = true}', X, "no attribute revrse"),
    ("ap.constant(dense<1> : tensor<4x3xi32>)", X, "its value is a tensor<4x3xi32>"),
    ("pd_op.matmul(%x, %w)", "tensor<4x7xf32>", "gives tensor<4x6xf32>: the sizes 6 and 7 differ"),
    ("pd_op.matmul(%x, %w)", "tensor<?x7xf32>", "the sizes 6 and 7 differ"),
    ("pd_op.matmul(%x, %w)", "tensor<?xf32>", "the ranks differ"),
    ("pd_op.matmul(%x, %w)", "tensor<?x?xf64>", "the element types differ"),
    ("pd_op.relu(%rows)", "tensor<?x3xf32, #shape.dims<S0 + 1, 3>>", "S0 and S0 + 1 differ"),
    ("ap.view %x[i0, S7 - S7 * S0]", X, "no symbol S7"),
    ("ap.iota i0 + bogus", "tensor<4xi64>", "no symbol bogus"),
]


@pytest.mark.parametrize(("op", "result", "cause"), WRONG_OPS)
def test_a_wrong_op(op, result, cause, tmp_path):
    name = re.match(r"[\w.]+", op)[0]
    with pytest.raises(apc.ModelError) as error:
        compiled(program(f"%y = {op} : {result}", result), tmp_path)
    assert f"wrong.mlir:3:8: {name} (%y)" in str(error.value)
    assert cause in str(error.value)


RELU = f"%y = pd_op.relu(%x) : {X}"
SEGMENTS = "operandSegmentSizes = array<i32: 1>"
WRONG_MODULES = [
    (
        program(f'%y = "pd_op.softmax"(%x) <{{{SEGMENTS}, axes = 0}}> : ({X}) -> {X}'),
        "wrong.mlir:3:3: pd_op.softmax (%y): there is no attribute axes; did you mean axis?",
    ),
    (
        program(f'%y = "pd_op.softmax"(%x) <{{{SEGMENTS}, axis = 0}}> {{axis = 1}} : ({X}) -> {X}'),
        "axis is given twice",
    ),
    (
        program(RELU, attributes='ap.output = ["y"]'),
        "func.func @main: there is no attribute ap.output; did you mean ap.outputs?",
    ),
    (program(RELU, attributes="ap.outputs = [1]"), "ap.outputs must list 1 names"),
    (f'module attributes {{ap.inputs = ["x"]}} {{{program(RELU)}}}', "no attribute ap.inputs"),
    (
        program(f"shape.tie_shape %rows [S00, 3] {RELU}"),
        "wrong.mlir:3:3: shape.tie_shape: there is no symbol S00; did you mean S0?",
    ),
    (program(f"shape.tie_shape %rows [d0, 3] {RELU}"), "no symbol d0"),
    (program(RELU).replace("<S0, 3>", "<S7 + bogus, 3>"), "func.func @main: there is no symbol S7"),
    (program(RELU).replace("<S0, 3>", "<i0, 3>"), "wrong.mlir:2:"),
    (program(RELU).replace("<S0, 3>", "<S0, 4>"), "contradicts its own sizes"),
    (program(RELU).replace("<S0, 3>", "<S0>"), "contradicts its own sizes"),
    ("shape.require S1 at_least 2\n" + program(RELU), "wrong.mlir:1:1: shape.require: there is no"),
    ("shape.SymbolicDim @S2 = S1 + 1\n" + program(RELU), "@S2: there is no symbol S1"),
    ("shape.SymbolicDim @S00\n" + program(RELU), "not S00"),
]


@pytest.mark.parametrize(("text", "cause"), WRONG_MODULES, ids=range(len(WRONG_MODULES)))
def test_a_wrong_module(text, cause, tmp_path):
    with pytest.raises(apc.ModelError, match=re.escape(cause)):
        compiled(text, tmp_path)


def test_an_op_of_a_plugin_is_checked():
    kind = declare("mine.cube", "x", scale=1.0)
    op = kind.make([main_of(parse_module(program(RELU))).args[0]], {}, [])
    op.attributes["scales"] = op.properties["operandSegmentSizes"]
    with pytest.raises(
        VerifyException, match=r"mine\.cube: there is no attribute scales; did you mean"
    ):
        op.verify()
    with pytest.raises(InvalidProgram, match="did you mean scale"):
        kind.make([], {"scales": 2.0}, [])


def test_a_size_that_only_a_run_can_tell_is_checked_then(tmp_path):
    result = "tensor<2x?xf32>"
    line = f'%y = pd_op.relu(%rows) {{mine.note = "anyone may add this"}} : {result}'
    model = compiled(program(line, result), tmp_path)
    feed = {spec.name: np.ones(spec.shape, np.float32) for spec in model.inputs}
    assert model.run(feed)[0].shape == (2, 3)
    with pytest.raises(apc.InputError):
        model.run(feed | {"input2": np.ones((5, 3), np.float32)})


def test_inferred_types_add_no_conditions_when_they_are_read_again():
    module = load_module(DEMO)
    InferShapesPass().apply(Context(), module)
    again = parse_module(str(module))
    InferShapesPass().apply(Context(), again)
    assert str(again) == str(module)
    assert not any("the type of" in why for why in ShapeManager.load(again).conditions.values())


class Sourceless(Rule):
    def sources(self, o, t):
        t.y = o.relu.native(pd_op.ReluOp, t.x)


def decomposed(**options):
    DecomposePass(**options).apply(Context(), parse_module(program(RELU)))


UNKNOWN_NAMES = [
    (lambda: decomposes(pd_op.ReluOp, target="cuda"), "there is no target cuda, only cpu, gpu"),
    (lambda: decomposes(ap.MatmulOp), "classes that `declare` made"),
    (lambda: decomposes("relu"), "not 'relu'"),
    (lambda: schedules(ap.MatmulOp, "CPU"), "did you mean cpu?"),
    (lambda: schedules(ap.AddOp), "anchors no fusion"),
    (lambda: schedules(ap.AnchorOp), "anchors no fusion"),
    (lambda: maps("cube", format="json"), "there is no format json, only legacy, pir"),
    (lambda: register(Sourceless), "no method `source`"),
    (lambda: decomposed(target="cpuu"), "there is no target cpuu; did you mean cpu?"),
    (lambda: decomposed(keep=("sofmax",)), "did you mean softmax?"),
    (lambda: apc.compile(parse_module(program(RELU)), disable=["Atention"]), "mean Attention?"),
]


@pytest.mark.parametrize(("action", "cause"), UNKNOWN_NAMES)
def test_an_unknown_name(action, cause):
    with pytest.raises((InvalidProgram, MalformedRule, apc.ModelError), match=re.escape(cause)):
        action()
