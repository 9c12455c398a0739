"""A check that fails in mid-run gives its value and its limit."""

import re

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.utils.exceptions import InterpretationError

import apc
from ap_passes.decompose.rules import gathering, scattering
from ap_passes.pipelines import GpuPipeline
from ap_passes.tracing.tensor import stack
from apc.reference import Reference
from gpu.simulator import simulate
from graphs import Graph
from support import assert_same
from tiny_models import Pir

GATHERS = {
    "embedding": (lambda x, i: gathering.embedding(i, x, padding_idx=-1), 5),
    "index_select": (lambda x, i: gathering.index_select(x, i, axis=1), 7),
    "gather_nd, rows": (lambda x, i: gathering.gather_nd(x, stack([i, i * 0], 1)), 5),
    "gather_nd, columns": (lambda x, i: gathering.gather_nd(x, stack([i * 0, i], 1)), 7),
    "take_along_axis": (lambda x, i: gathering.take_along_axis(x, i.unsqueeze(0), axis=1), 7),
}
SCATTERS = {
    "index_add": (lambda x, i: scattering.index_add(x, i, ones(i).unsqueeze(0), axis=1), 7),
    "scatter_nd_add": (lambda x, i: scattering.scatter_nd_add(x, stack([i * 0, i], 1), ones(i)), 7),
    "put_along_axis": (
        lambda x, i: scattering.put_along_axis(
            x, i.unsqueeze(0), ones(i).unsqueeze(0), axis=1, reduce="add", include_self=True
        ),
        7,
    ),
}
"""Each reads or writes a matrix of 5 by 7 at some indices, and has the size that they must fit."""


def ones(indices):
    return indices.tracer.full(1, indices.shape, np.dtype("float32"))


def on_gpu(module):
    GpuPipeline().apply(Context(), module)
    return lambda feed: simulate(module, feed)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_an_index_out_of_range_is_shown_as_it_was_given(target):
    cases, g = GATHERS | SCATTERS if target == "cpu" else GATHERS, Graph()
    x = g.input(5, 7)
    module = g.module([op(x, g.input(g.size(), dtype="int64")) for op, _ in cases.values()])
    reference = Reference(module).run
    run = apc.compile(module).run if target == "cpu" else on_gpu(module)
    good = {f"x{n}": np.arange(37) % 5 for n in range(1, len(cases) + 1)}
    good["x0"] = np.arange(35, dtype=np.float32).reshape(5, 7)
    for number, (_, size) in enumerate(cases.values(), 1):
        for place, index in (0, size), (20, -size - 1), (36, 2**63 - 1), (7, -(2**63)):
            (indices := good[f"x{number}"].copy())[place] = index
            for runner, error in (run, apc.InputError), (reference, InterpretationError):
                with pytest.raises(error, match=rf"is {index}, and the axis has size {size}\b"):
                    runner(good | {f"x{number}": indices})
    good |= {name: good[name] - 5 for name in list(good)[1:-1]}  # from the end
    assert_same(run(good), reference(good))


@pytest.mark.parametrize(("target", "count"), [("cpu", 200_000), ("gpu", 2000)])
def test_the_index_and_the_size_come_from_one_failure_when_threads_race(target, count):
    g = Graph()
    module = g.module([gathering.gather_nd(g.weight(5, 7), g.input(g.size(), 2, dtype="int32"))])
    run = apc.compile(module, threads=4).run if target == "cpu" else on_gpu(module)
    places, rows = np.zeros((count, 2), np.int32), np.arange(count)
    places[rows, rows // 50 % 2] = 10 + rows
    for _ in range(50 if target == "cpu" else 1):
        with pytest.raises(apc.InputError) as caught:
            run({"x0": places})
        index, size = map(int, re.findall(r"\d+", str(caught.value))[-2:])
        assert size == (5, 7)[(index - 10) // 50 % 2]


def test_the_first_failure_is_shown_and_not_one_that_it_causes():
    g = Graph()
    table, ids = g.input(g.size(), dtype="int64"), g.input(g.size(), dtype="int64")
    model = apc.compile(g.module([g.weight(4).take((table.take(ids, 0) - 1).scan("add", 0), 0)]))
    with pytest.raises(apc.InputError, match="the index is 9, and the axis has size 2"):
        model.run({"x0": [1, 2], "x1": [9]})


def test_a_size_from_data_is_shown_with_its_limit(tmp_path):
    g = Pir()
    graph = g.save(tmp_path, y=g.op("empty", g.input("size", 1, dtype="int64"), dtype="float32"))
    model = apc.compile(graph)
    for size, detail in (-4, "-4 is less than 0"), (2**50, f"is less than {2**50}"):
        with pytest.raises(apc.InputError, match=f"out of range: .*{detail}$"):
            model.run({"size": [size]})
