"""The mapping context, and registering mappers and decompositions from outside."""

from pathlib import Path

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import IntAttr, StringAttr

import apc
from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.pd_op.base import declare
from ap_dialects.program import main_of, output_names, return_of
from ap_dialects.weights import FileAttr
from ap_passes.decompose import decomposes
from ap_passes.decompose.decomposer import DecomposePass
from ap_passes.extensions import has_user_entries, temporary_entries
from apc.frontend.context import MappingContext
from apc.frontend.importer import MAPPERS, import_program
from apc.frontend.mappers import maps
from apc.frontend.source import Declaration, SourceOp, SourceProgram
from apc.modules import parse_module
from apc.reference import Reference
from support import assert_same

pytestmark = pytest.mark.usefixtures("own_registrations")

VECTOR = Declaration("float32", (4,))
X = np.array([-2, -1, 1, 3], np.float32)


def program(*ops, feeds=("x",), fetches=("y",), weights=()):
    """Each op is `type input output`."""
    return SourceProgram(
        Path("test.pdmodel"),
        "legacy",
        [
            SourceOp(kind, number, {"X": [read]}, {"Out": [written]}, {})
            for number, (kind, read, written) in enumerate(map(str.split, ops))
        ],
        [(name, name, VECTOR) for name in feeds],
        [(name, name) for name in fetches],
        dict.fromkeys(weights, VECTOR),
    )


def mapped(source):
    weights = {name: FileAttr(StringAttr("weights"), IntAttr(0)) for name in source.weights}
    context = MappingContext(source, weights)
    for op in source.ops:
        MAPPERS["legacy", op.type].apply(context, op)
    return context, context.finish()


def names(module):
    return [op.name for op in main_of(module).body.ops][:-1]


def test_lookups_and_fetches_see_the_latest_value_and_the_record_keeps_the_first():
    context, module = mapped(program("relu x y", "tanh y y", "exp y y"))
    relu, tanh, exp, end = main_of(module).body.ops
    assert [op.operands[0].owner for op in (tanh, exp, end)] == [relu, tanh, exp]
    assert (context.record["y"].owner, context.record["y@InplaceOut"].owner) == (relu, exp)


def test_assigning_twice_needs_a_mapper_that_allows_it():
    maps("once")(lambda context, op: context.input(op, "X"))
    with pytest.raises(
        InvalidProgram, match=r"once \(op 1, output 'y'\) assigns 'y', which already"
    ):
        mapped(program("relu x y", "once x y"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (program("relu z y"), r"relu \(op 0, output 'y'\) reads 'z', which has no value"),
        (program("relu x z"), "a fetch reads 'y', which has no value"),
        (program("relu x y", feeds=()), "reads 'x', which has no value"),
        (program("relu x y", feeds=("x", "x")), "the input 'x' is declared twice"),
    ],
)
def test_missing_and_duplicate_names_are_errors(source, message):
    with pytest.raises(InvalidProgram, match=message):
        mapped(source)


def test_a_weight_enters_once_where_it_is_first_used():
    source = program("relu x a", "tanh w b", "exp w y", weights=("w", "unused"))
    assert names(mapped(source)[1]) == ["pd_op.relu", "pd_op.parameter", "pd_op.tanh", "pd_op.exp"]


def test_fetches_keep_their_order():
    main = main_of(mapped(program("relu x a", "tanh x b", fetches=("b", "x", "a")))[1])
    assert output_names(main) == ["b", "x", "a"]
    assert return_of(main).operands[1] is main.args[0]


def test_an_outside_op_needs_only_a_declaration_a_mapper_and_a_formula():
    with pytest.raises(Unsupported, match="cube"):
        import_program(program("cube x y"))
    cube = declare("mine.cube")
    maps("cube")(lambda context, op: context.emit(cube, context.input(op, "X")))
    decomposes(cube)(lambda x: x * x * x)
    assert_same(apc.compile(import_program(program("cube x y"))).run({"x": X}), [X**3])


def test_a_rule_for_a_target_wins_there_and_ends_with_its_scope():
    def decomposed(target):
        DecomposePass(target).apply(Context(), module := import_program(program("relu x y")))
        return names(module)

    with temporary_entries():
        decomposes(pd_op.ReluOp, target="cpu")(lambda x: (x > 0).where(x, 0))
        decomposes(pd_op.ReluOp, target="gpu")(lambda x: None)
        assert "ap.select" in decomposed("cpu")
        assert "ap.fmax" in decomposed("general")
        assert decomposed("gpu") == ["pd_op.relu"]
        assert has_user_entries()
    assert "ap.fmax" in decomposed("cpu")
    assert not has_user_entries()


def test_a_replacement_must_have_the_type_of_what_it_replaces():
    decomposes(pd_op.ReluOp, target="cpu")(lambda x: x.reduce("max", [0]))
    with pytest.raises(apc.ModelError, match=r"relu \(op 0.* decomposes to tensor<1xf32>"):
        apc.compile(import_program(program("relu x y")))


@pytest.mark.parametrize("pad", [1, 3, 6])
def test_the_cpu_rule_for_large_windows_equals_the_general_one(pad):
    module = parse_module(
        f"""func.func @main(%x: tensor<?x5x?x?xf32>) -> tensor<?x?x?x?xf32> {{
          %window = pd_op.full_int_array() {{value = [7, 9]}} : tensor<2xi64>
          %y = pd_op.pool2d(%x, %window) {{paddings = [{pad}, 4]}} : tensor<?x?x?x?xf32>
          func.return %y : tensor<?x?x?x?xf32>
        }}"""
    )
    model, reference = apc.compile(module), Reference(module)
    assert len(model.interface.launches) >= 2
    for shape in ((2, 5, 7, 1), (1, 5, 12, 20)):
        feed = {"input0": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_same(model.run(feed), reference.run(feed), tolerance=0)
