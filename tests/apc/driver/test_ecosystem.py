"""IR goes in and out at every stage, through the API and through stock `xdsl-opt`."""

import subprocess
import sys
from io import StringIO

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.printer import Printer

import apc
from ap_dialects.program import input_names, main_of
from ap_dialects.support.locations import origins
from ap_dialects.support.text import text_attr, text_of
from ap_passes.pipelines import CpuPipeline
from apc.backend.targets import resolve
from apc.frontend.importer import import_program
from apc.frontend.source import Declaration, SourceOp, SourceProgram
from apc.modules import load_module, parse_module
from apc.reference import Reference
from support import DEMO, assert_same, need_model, need_program, slow

FEED = {"image": np.random.default_rng(0).standard_normal((2, 3, 9, 21), np.float32)}
PIPELINE = CpuPipeline(processor=resolve("cpu").name)
DIMS = {"image": ["batch", 3, None, "width"]}


def printed(module, **options):
    Printer(text := StringIO(), print_debuginfo=True, **options).print_op(module)
    return text.getvalue()


@pytest.fixture(scope="module")
def stages():
    """The demo model's text after each pass, each read back before the next pass."""
    texts = {"import": printed(load_module(DEMO))}
    for step in PIPELINE.passes():
        step.apply(Context(), module := parse_module([*texts.values()][-1]))
        module.verify()
        texts[step.name] = printed(module)
    return texts


@pytest.fixture(scope="module")
def expected():
    return Reference(DEMO).run(FEED)


def test_reading_back_after_every_pass_gives_the_same_code(stages):
    PIPELINE.apply(Context(), module := load_module(DEMO))
    assert printed(module) == stages["ap-lower-to-llvm"]


@pytest.mark.parametrize("stage", ["import", "ap-simplify", "ap-fuse", "ap-derive-indices"])
def test_the_interpreter_runs_every_level(stages, expected, stage):
    assert_same(Reference(parse_module(stages[stage])).run(FEED), expected)


@pytest.mark.parametrize(
    "stage", [slow("ap-decompose"), "ap-plan-memory", slow("ap-lower-to-llvm")]
)
def test_a_file_from_any_stage_compiles(stages, expected, stage, tmp_path):
    (path := tmp_path / "model.mlir").write_text(stages[stage])
    assert_same(apc.compile(path).run(FEED), expected)


@pytest.mark.slow
def test_a_trained_model_piped_through_xdsl_opt_gives_the_same_numbers(tmp_path):
    tool, graph = need_program("xdsl-opt"), need_model("ocr_cls") / "inference.pdmodel"
    command, text = [tool, "--print-debuginfo"], None
    for arguments in [[graph], *(["-p", str(step)] for step in PIPELINE.passes()[:-2])]:
        text = subprocess.run(
            [*command, *arguments], input=text, capture_output=True, check=True
        ).stdout
    (path := tmp_path / "planned.mlir").write_bytes(text)
    feed = {"x": np.random.default_rng(0).standard_normal((2, 3, 48, 100), np.float32)}
    piped, direct = apc.compile(path), apc.compile(graph)
    assert_same(piped.run(feed), direct.run(feed), tolerance=0)
    assert piped.interface == direct.interface


def test_a_module_is_not_changed_and_its_dimensions_can_be_named(expected):
    before = printed(module := load_module(DEMO))
    model = apc.compile(module, dims=DIMS)
    assert printed(module) == before
    assert model.outputs[0].shape == ("batch", "(width + 3) // 4", 10)
    assert_same(model.run(FEED), expected)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"picture": [1]}, "for one of image"),
        ({"image": [1, 3]}, "the input has 4 axes"),
        ({"image": [1, 4, None, None]}, "the sizes 3 and 4 differ"),
        ({"image": [1, 3, 0, None]}, r"given that S1 is at least 1 for conv2d \(op 34"),
        ({"image": ["a+b", 3, None, None]}, "cannot name a dimension"),
    ],
)
def test_dimensions_that_do_not_fit_the_model_are_explained(dims, message):
    with pytest.raises(apc.Error, match=message):
        apc.compile(DEMO, dims=dims)


def test_inspect_uses_the_names_and_options_key_the_cache():
    def inspect(*options):
        command = [sys.executable, "-m", "apc", "inspect", DEMO, *options]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "[S0, (S2 + 3) // 4, 10]" in inspect()
    named = inspect("--dims", "image=batch,3,48,width")
    assert "[batch, (width + 3) // 4, 10]" in named
    assert "width is at least 1" in named


def test_many_outputs_keep_their_order_through_the_passes():
    count, vector = 150, "tensor<1xf32>"
    sums = " ".join(f"%s{i + 1} = pd_op.add(%s{i}, %s0) : {vector}" for i in range(count))
    values = ", ".join(f"%s{i % 100}" for i in range(count))
    types = ", ".join([vector] * count)
    module = parse_module(
        f"func.func @main(%s0: {vector}) -> ({types}) {{ {sums} func.return {values} : {types} }}"
    )
    for step in PIPELINE.passes()[:-3]:
        step.apply(Context(), module)
    outputs = Reference(module).run({"input0": np.ones(1, np.float32)})
    assert [output.item() for output in outputs] == [i % 100 + 1 for i in range(count)]


def test_a_long_chain_of_broadcasts_runs():
    count, vector = 30, "tensor<?xf32>"
    arguments = ", ".join(f"%x{i}: {vector}" for i in range(count))
    sums = [
        f"%s{i} = pd_op.add(%{'s' if i > 1 else 'x'}{i - 1}, %x{i}) : {vector}"
        for i in range(1, count)
    ]
    body = " ".join([*sums, f"func.return %s{count - 1} : {vector}"])
    model = apc.compile(parse_module(f"func.func @main({arguments}) -> {vector} {{ {body} }}"))
    for wide in (0, 11, count - 1):
        feed = {
            f"input{i}": np.full(19 if i in (wide, 20) else 1, i, "float32") for i in range(count)
        }
        assert_same(model.run(feed), [sum(feed.values())])
    with pytest.raises(apc.InputError, match=r"pd_op.add \(%s20\)"):
        model.run(feed | {"input0": np.zeros(2, "float32")})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @main(", "model.mlir:1"),
        ("func.func @other() { func.return }", "no function @main"),
        (
            "func.func @main(%x: tensor<2xi64>) { %y = ap.exp %x : tensor<2xi64> func.return }",
            "is not valid IR: .*ap.exp does not take int64",
        ),
    ],
)
def test_bad_ir_is_a_model_error(text, message, tmp_path):
    (path := tmp_path / "model.mlir").write_text(text)
    with pytest.raises(apc.ModelError, match=message):
        apc.compile(path)


@pytest.mark.parametrize("name", ["图像", 'say "hi"\n\\', "&#x41;", "\U0001f600"])
def test_a_models_names_survive_printing_and_reach_errors(name, tmp_path):
    assert text_of(text_attr(name)) == name
    add = SourceOp("elementwise_add", 0, {"X": [name], "Y": ["y"]}, {"Out": [f"{name}!"]}, {})
    feeds = [(feed, feed, Declaration("float32", (-1,))) for feed in (name, "y")]
    module = import_program(
        SourceProgram(tmp_path / "m", "legacy", [add], feeds, [(name, f"{name}!")])
    )
    for generic in (False, True):
        module = parse_module(printed(module, print_generic_format=generic))
    assert input_names(main_of(module)) == [name, "y"]
    assert origins(main_of(module).body.block.first_op.location) == [add.label]
    with pytest.raises(apc.InputError) as caught:
        apc.compile(module).run({name: np.zeros(2, "float32"), "y": np.zeros(3, "float32")})
    assert add.label in str(caught.value)


def test_rules_from_a_file_take_part_in_a_compile(tmp_path):
    (rules := tmp_path / "rules.py").write_text(
        """
from ap_dialects import pd_op
from ap_passes.drr import Rule

class ExpAsAbs(Rule):
    def source(self, o, t):
        t.y = o.exp.native(pd_op.ExpOp, t.x)
    def result(self, o, t):
        t.y = o.abs.build(pd_op.AbsOp, t.x)
"""
    )
    module = parse_module(
        """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
          %y = pd_op.exp(%x) : tensor<2xf32>
          func.return %y : tensor<2xf32>
        }"""
    )
    x = np.array([-2, 3], np.float32)
    assert_same(apc.compile(module, rules=[rules]).run({"input0": x}), [abs(x)])
    assert_same(
        apc.compile(module, rules=[rules], disable=["ExpAsAbs"]).run({"input0": x}), [np.exp(x)]
    )
    with pytest.raises(apc.Error, match="cannot load rules from"):
        apc.compile(module, rules=[tmp_path / "missing.py"])


def test_starting_xdsl_opt_imports_nothing_heavy():
    code = "import sys, apc.driver.universe; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    packages = {name.partition(".")[0] for name in loaded.stdout.split()}
    assert "apc" in packages
    assert not packages & {"numpy", "llvmlite", "google", "ap_dialects", "ap_passes"}
