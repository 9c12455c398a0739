"""What a run writes to a weight lasts into the next run, as in Paddle's predictor."""

import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

import apc
from ap_dialects import pd_op
from ap_passes.decompose import decomposes
from apc.frontend.control import state
from apc.modules import load_module, parse_module
from apc.reference import Reference
from apc.runtime.cpu import CpuRunner
from apc.runtime.variant import Variant
from apc.tools import bench
from apc.tools.summary import as_lines
from apc.verify import verify
from support import ROOT, assert_same, need
from tiny_models import (
    BIAS,
    WEIGHT,
    Pir,
    X,
    after,
    dense_layer,
    legacy_program,
    weight_bytes,
    write_legacy,
    write_pir,
    write_stateful,
)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return write_stateful(tmp_path_factory.mktemp("stateful"))


@pytest.fixture(scope="module")
def artifact(graph):
    return apc.build(graph)


@pytest.fixture
def model(artifact):
    return apc.Model(artifact, threads=1)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    need(find_spec("paddle"), "the package paddle")
    folder = tmp_path_factory.mktemp("exported")
    subprocess.run(
        [sys.executable, ROOT / "tests" / "helpers" / "stateful_programs.py", folder], check=True
    )
    return folder


@pytest.mark.parametrize(("name", "count"), [("pir.json", 10), ("legacy.pdmodel", 7)])
def test_what_lasts_in_paddle_lasts_and_nothing_else_is_state(exported, name, count):
    report = verify(exported / name, {"x": [1.5, 2.5]}, against="paddle")
    assert report.agrees and report.run == 3, str(report)
    names = apc.build(exported / name).preferred.initial_state()
    assert len(names) == count and not any(name.startswith("constant") for name in names)


def accumulator(folder):
    """b = x @ w + b, which starts with one row."""
    program = legacy_program()
    block = program.blocks[0]
    block.ops[2].outputs[0].arguments[:] = block.ops[3].inputs[0].arguments[:] = ["b"]
    block.vars[2].type.dense.tensor.dims[:] = 1, 4
    graph = write_legacy(folder, program=program)
    graph.with_suffix(".pdiparams").write_bytes(weight_bytes(BIAS[None], WEIGHT))
    return graph


def test_a_persistable_variable_accumulates_and_takes_the_size_of_the_batch(tmp_path):
    graph = accumulator(tmp_path)
    for runner in (apc.compile(graph), Reference(graph)):
        for count in (1, 2, 3):
            assert_same(runner.run({"x": X}), [dense_layer(count * X)])
    model = apc.compile(graph)
    model.run({"x": X})
    with pytest.raises(apc.InputError, match=r"state 'b' has shape \(2, 4\).* 3 and 2"):
        model.run({"x": np.zeros((3, 3))})


def test_state_that_changes_its_rank_is_refused(tmp_path):
    program = legacy_program()
    ops = program.blocks[0].ops
    ops[2].outputs[0].arguments[:] = ops[3].inputs[0].arguments[:] = ["b"]
    with pytest.raises(apc.UnsupportedError, match=r"changes the weight 'b' from float32 \[4\] to"):
        apc.compile(write_legacy(tmp_path, program=program))


def test_a_write_to_a_weight_that_no_mapper_computes_is_refused(tmp_path):
    program = legacy_program()
    program.blocks[0].ops[1].outputs.add(parameter="Extra", arguments=["b"])
    with pytest.raises(apc.UnsupportedError, match="the output Extra, which is the weight 'b'"):
        apc.compile(write_legacy(tmp_path, program=program))


def test_state_that_decides_a_branch_or_passes_through_other_state(tmp_path):
    """In the first run the branch is not taken, which constants alone would decide."""
    g = Pir()
    x, one = g.input("x", 1), np.ones(1, np.float32)
    count, delayed, total = (g.weight(name, one) for name in ("count", "delayed", "total"))
    is_later = g.op("greater_than", count, g.weight("one", one))
    outer, g.ops = g.ops, []
    g.op("add_", total, x)
    taken, g.ops = g.ops, outer
    g.op("if", is_later)
    g.ops[-1].update(O=[], regions=[{"blocks": [{"ops": taken}]}, {"blocks": []}])
    y = g.op("assign", delayed)
    g.op("assign_out_", total, delayed)
    g.op("increment_", count, value=1.0)
    model = apc.compile(g.save(tmp_path, y=y))
    assert [model.run({"x": [10]})[0].item() for _ in range(4)] == [1, 1, 11, 21]


def test_a_model_without_state_is_mapped_once_and_has_sessions(tmp_path, monkeypatch):
    calls, map_ops = [], state.map_ops
    monkeypatch.setattr(state, "map_ops", lambda *given: calls.append(map_ops(*given)))
    model = apc.compile(write_pir(tmp_path), observe=lambda *_: None)
    assert len(calls) == 1 and "state" not in json.loads(model.variant.interface)
    (session := model.session()).reset()
    assert_same(session.run({"x": X}), [dense_layer(X)])


def test_the_state_is_hidden(model):
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["ids", "total", "log"]
    for feed in ({}, {"ids": [0], "total": BIAS}, [0]):
        with pytest.raises(apc.InputError, match=r"inputs are 'ids'(, but|$)"):
            model.run(feed)
    assert "State:\n  total: float32 [4]\n  log: float32 [" in "\n".join(as_lines(model.artifact))


def test_sessions_are_independent_and_can_be_reset(model):
    model.run({"ids": [2]})
    first, second = model.session(), model.session()
    kept = [first.run({"ids": [1, 2]}) for _ in range(5)]
    assert_same(second.run({"ids": [0]}), after([0]))
    for count, outputs in enumerate(kept, 1):
        assert_same(outputs, after([1, 2] * count))
        outputs[0][:] = outputs[1][:] = -1  # they are the caller's, and not the state
    assert_same(first.run({"ids": []}), after([1, 2] * 5))
    first.reset()
    assert_same(first.run({"ids": [2]}), after([2]))
    assert_same(model.run({"ids": [1]}), after([2, 1]))


def test_a_failed_run_and_a_profile_leave_the_state_as_it_was(model):
    model.run({"ids": [2]})
    for ids in ([1, 3], [[1]]):
        with pytest.raises(apc.InputError):
            model.run({"ids": ids})
    assert bench.profile(model, {"ids": np.array([1])}, 1)
    assert_same(model.run({"ids": [1]}), after([2, 1]))


def test_calls_on_one_state_take_turns(model):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.run, [{"ids": [2]}] * 400))
    assert sorted(len(log) for _, log in results) == list(range(5, 1605, 4))


def test_sessions_run_in_parallel(model, monkeypatch):
    all_inside, run = threading.Barrier(3, timeout=60), CpuRunner.run

    def run_together(runner, feed):
        all_inside.wait()
        return run(runner, feed)

    monkeypatch.setattr(CpuRunner, "run", run_together)
    with ThreadPoolExecutor(3) as pool:
        runners = model, model.session(), model.session()
        for outputs in pool.map(lambda runner: runner.run({"ids": [2]}), runners):
            assert_same(outputs, after([2]))


def test_a_run_within_a_run_as_from_a_signal_handler_loses_nothing_silently(model, monkeypatch):
    def interrupted(runner, feed):
        monkeypatch.undo()
        model.run({"ids": [1]})
        return runner.run(feed)

    monkeypatch.setattr(CpuRunner, "run", interrupted)
    with pytest.raises(apc.Error, match="changed the state in mid-run"):
        model.run({"ids": [2]})
    assert_same(model.run({"ids": []}), after([1]))


def test_a_pickle_has_a_copy_of_the_state_and_a_file_the_initial_one(model, tmp_path):
    model.run({"ids": [2]})
    (session := model.session()).run({"ids": [1]})
    model.save(tmp_path / "model.apc")
    twin, other = pickle.loads(pickle.dumps((model, session)))
    for runner, earlier in (twin, [2]), (model, [2]), (other, [1]), (session, [1]):
        assert_same(runner.run({"ids": [0]}), after([*earlier, 0]))
    other.reset()
    for runner in (other, apc.load(tmp_path / "model.apc")):
        assert_same(runner.run({"ids": [2]}), after([2]))


def test_a_child_forked_in_mid_run_has_the_state_of_the_last_finished_run(model, tmp_path):
    script = """
import faulthandler, os, sys, threading, apc
faulthandler.dump_traceback_later(100, exit=True)
model, inside, forked = apc.load(sys.argv[1]), threading.Event(), threading.Event()

class Slow:
    def __array__(self, dtype=None, copy=None):
        inside.set()
        forked.wait()
        return __import__("numpy").array([2])

model.run({"ids": [2]})
threading.Thread(target=model.run, args=[{"ids": Slow()}]).start()
inside.wait()
if os.fork():
    os.wait()
    forked.set()
print(len(model.run({"ids": [2]})[1]), flush=True)
os._exit(0)
"""
    model.save(path := tmp_path / "model.apc")
    command = [sys.executable, "-W", "ignore", "-c", script, path]
    assert subprocess.check_output(command, timeout=100).split() == [b"9", b"13"]


def test_the_state_is_in_the_ir_after_every_pass(graph):
    texts = {}
    apc.build(graph, observe=lambda step, module: texts.update({step: str(module)}))
    assert 'ap.inputs = ["ids", "total", "log"]' in texts["import"]
    runners = [Reference(parse_module(texts[step])) for step in ("import", "ap-plan-memory")]
    for runner in (*runners, apc.compile(parse_module(texts["ap-fuse"]))):
        runner.run({"ids": np.array([2])})
        assert_same(runner.run({"ids": np.array([1])}), after([2, 1]))
    runners[0].reset()
    assert_same(runners[0].run({"ids": np.array([1])}), after([1]))
    with pytest.raises(apc.ModelError, match=r"the state 'total': ap\.state must give it a shape"):
        Reference(parse_module(texts["import"].replace("{shape = ", "{size = ")))


def test_a_reader_that_knows_no_state_refuses_to_run_without_it(artifact):
    variant = artifact.preferred
    fields = json.loads(variant.interface)
    del fields["state"]
    older = apc.Artifact(
        [Variant(variant.processor, json.dumps(fields), variant.weights, variant.images)]
    )
    with pytest.raises(apc.InputError, match="inputs are 'ids', 'total', 'log', but"):
        apc.Model(older).run({"ids": [0]})


@pytest.mark.usefixtures("own_registrations")
@pytest.mark.parametrize("as_module", [False, True])
def test_verify_finds_a_fault_that_only_a_later_run_shows(tmp_path, as_module):
    g = Pir()
    w = g.weight("w", BIAS)
    y = g.op("add", g.op("relu", w), g.input("x", 4))
    g.op("assign_out_", g.op("tanh", w), w)
    graph = g.save(tmp_path, y=y)
    decomposes(pd_op.TanhOp, target="cpu")(lambda x: x * 2)
    report = verify(load_module(graph) if as_module else graph, against="interpreter")
    assert "differs from the interpreter on x [4], in run 2." in str(report)
    assert report.divergence.op.startswith("tanh (op 4")
