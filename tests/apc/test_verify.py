"""`apc verify` passes what is right, and names the op where a fault was planted."""

import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import apc
from ap_dialects import ap, pd_op
from ap_passes.cpu.kernel import schedules
from ap_passes.decompose import decomposes
from ap_passes.decompose.registry import DECOMPOSITIONS
from ap_passes.extensions import temporary_entries
from apc.modules import load_module
from apc.reference import Reference
from apc.verify import verify
from apc.verify.report import difference
from graphs import Graph
from support import DEMO, assert_same, need
from tiny_models import (
    BIAS,
    WEIGHT,
    Pir,
    X,
    halved,
    legacy_program,
    write_legacy,
    write_legacy_loop,
    write_pir,
    write_pir_loop,
)


@pytest.fixture(autouse=True)
def forget_faults():
    with temporary_entries():
        yield


@pytest.fixture
def chain(tmp_path):
    """tanh(matmul(exp(relu(x)), w)) + b, and a branch beside it."""
    g = Pir()
    x = g.input("x", -1, 3)
    side = g.op("sin", x)
    product = g.op("matmul", g.op("exp", g.op("relu", x)), g.weight("w", WEIGHT / 50))
    return g.save(tmp_path, y=g.op("add", g.op("tanh", product), g.weight("b", BIAS)), side=side)


def plant_kernel(is_affected):
    """A matmul that gives ones."""

    @schedules(ap.MatmulOp)
    def ones(site, op):
        if not is_affected(site.body):
            return False
        with site.launch("ones", op.shape[0], 1) as k:
            for row in k.items():
                for column, lanes in k.sweep(op.shape[1], op.dtype):
                    site.body.at(lanes, [row, column], {op.result: k.constant(1, op.dtype)}).store()


def compiles_of(*arguments, **options):
    steps = []
    report = verify(*arguments, **options, progress=lambda step, *_: steps.append(step))
    return report, steps.count("emit")


def test_a_right_model_agrees_on_inputs_that_are_made_up(chain):
    report = verify(chain, against="interpreter")
    assert report.agrees and report.divergence is None
    assert str(report).startswith("The compiled model agrees with the interpreter on x [2, 3].")
    assert verify(chain, shapes={"x": [5, 3]}, against="interpreter").inputs["x"].shape == (5, 3)


def test_made_up_sizes_meet_the_conditions():
    g = Graph()
    x = g.input(g.size(), g.size())
    g.tracer.equal(x.shape[1] // 2, 6)
    assert verify(g.module([-x])).inputs["x0"].shape == (2, 12)


@pytest.mark.parametrize("as_module", [False, True])
def test_a_wrong_kernel_is_named_in_two_compiles(chain, as_module):
    plant_kernel(lambda body: True)
    source = load_module(chain) if as_module else chain
    report, compiles = compiles_of(source, {"x": X.tolist()}, against="interpreter")
    assert [output.agrees for output in report.outputs] == [False, True]
    assert (report.divergence.op, report.divergence.cause) == ("matmul (op 5, output '%6')", "code")
    assert report.divergence.error_before < 1e-6
    assert compiles == 2


def test_a_fault_that_takes_a_fusion_is_found_by_cutting_the_model(chain):
    def has_only_an_epilogue(body):
        inner = [op for op in body.fusion.body.ops if isinstance(op, ap.TanhOp)]
        return inner and len(body.stores) == 1

    plant_kernel(has_only_an_epilogue)
    report, compiles = compiles_of(chain, against="interpreter")
    assert (report.divergence.op, report.divergence.cause) == ("tanh (op 6, output '%7')", "fusion")
    assert compiles <= 5


def test_a_wrong_rule_for_the_target_is_named(chain):
    decomposes(pd_op.ReluOp, target="cpu")(lambda x: abs(x))
    report = verify(chain, {"x": X}, against="interpreter")
    assert "The first op that diverges is relu (op 2, output '%3')" in str(report)
    assert verify(chain, {"x": X}, against="interpreter", tolerance=1).agrees


def test_an_op_is_named_where_symbolic_links_are_not_allowed(chain, monkeypatch):
    def refuse(*_):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    decomposes(pd_op.ReluOp, target="cpu")(lambda x: abs(x))
    assert verify(chain, {"x": X}, against="interpreter").divergence.op.startswith("relu (op 2")


def test_only_paddle_can_tell_that_a_decomposition_is_wrong():
    need(find_spec("paddle"), "the package paddle")
    decomposes(pd_op.HardswishOp)(lambda x: x * (x / 5 + 0.5).clamp(0, 1))
    report = verify(DEMO, shapes={"image": [1, 3, 8, 12]})
    assert (report.reference, report.divergence.cause) == ("paddle", "decomposition")
    assert report.divergence.op.startswith("hardswish (op ")
    assert report.divergence.error_before < 1e-5


def test_a_variable_that_is_assigned_twice_is_probed_each_time(tmp_path):
    program = legacy_program()
    block = program.blocks[0]
    block.ops[1].outputs[0].arguments[:] = block.ops[2].inputs[0].arguments[:] = ["y"]
    block.vars.add().CopyFrom(block.vars[0])
    block.vars[-1].name = "y"
    plant_kernel(lambda body: True)
    report = verify(write_legacy(tmp_path, "__model__", None, program), against="interpreter")
    assert report.divergence.op == "matmul_v2 (op 1, output 'y')"


@pytest.mark.parametrize(
    ("write", "kind", "named"),
    [
        (write_pir_loop, pd_op.MinOp, "min (op 7"),
        (write_pir_loop, pd_op.ExpOp, "if (op 10"),
        (write_legacy_loop, pd_op.ScaleOp, "while (op 6"),
        (write_legacy_loop, pd_op.ExpOp, "select_input (op 13"),
    ],
)
def test_a_loop_or_a_branch_counts_as_one_op(tmp_path, write, kind, named):
    graph = write(tmp_path)
    assert_same(Reference(graph).run({"x": X}), [halved(X)])
    right = DECOMPOSITIONS[kind, None]
    decomposes(kind, target="cpu")(lambda *operands, **rest: right(*operands, **rest) * -0.3)
    assert verify(graph, {"x": X}, against="interpreter").divergence.op.startswith(named)


def test_a_model_that_paddle_cannot_run_is_compared_with_the_interpreter(tmp_path):
    need(find_spec("paddle"), "the package paddle")
    report = verify(write_legacy(tmp_path))  # it lacks fields that Paddle requires
    assert report.agrees and report.reference == "interpreter"
    assert report.notes[0].startswith("Paddle cannot run the model: ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "numpy"}, "the reference 'numpy'"),
        ({"tolerance": math.nan}, "must not be negative"),
        ({"shapes": {"z": [1]}}, "'z' is not an input"),
        ({"shapes": {"x": [1, 4]}}, "input 'x'"),
        ({"shapes": {"x": [2**62, 3]}}, "cannot make an input"),
        ({"feed": {"x": [[1], [1, 2]]}}, "input 'x'"),
    ],
)
def test_wrong_arguments(tmp_path, options, message):
    with pytest.raises(apc.Error, match=message):
        verify(write_pir(tmp_path), **options)


@pytest.mark.parametrize(
    ("result", "wanted", "error"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([3e300, 4.5e300], [3e300, 4e300], 0.1),
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, 0.0], 0),
        ([np.nan, 1.0], [1.0, 1.0], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([10**9, 1], [10**9, 2], math.inf),
        (True, False, math.inf),
        ([1.0], [[1.0]], math.inf),
        ([1], [1.0], math.inf),
        ([], [], 0),
    ],
)
def test_differences(result, wanted, error):
    assert difference(np.array(result), np.array(wanted)).error == pytest.approx(error)
