"""Code for processors other than this one."""

import re

import numpy as np
import pytest
from xdsl.context import Context

import apc
from ap_dialects.interpreter import interpret
from ap_dialects.target import CPUS
from ap_passes.pipelines import CpuPipeline
from apc.backend.native import emit_assembly
from apc.reference import Reference
from c_programs import Example
from graphs import Graph, assert_close
from support import DEMO


def inner_loops(assembly):
    """The blocks that branch to themselves."""
    blocks = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n|\s*(?://|#).*\n)+)", assembly, re.MULTILINE)
    return [body[: end.end()] for label, body in blocks if (end := re.search(rf"{label}\b", body))]


@pytest.mark.parametrize(
    ("name", "multiply_add", "fewest", "stack"),
    [
        ("x86-64", r"mulps\s.*xmm", 8, r"xmm.*\(%r[sb]p\)|\(%r[sb]p\).*xmm"),
        ("x86-64-v3", r"vfmadd\d+ps\s.*ymm", 12, r"ymm.*\(%rsp\)|\(%rsp\).*ymm"),
        ("x86-64-v4", r"vfmadd\d+ps\s.*zmm", 16, r"zmm.*\(%rsp\)|\(%rsp\).*zmm"),
        ("aarch64", r"fmla\s+v\d+\.4s", 16, r"q\d+, \[sp"),
    ],
)
def test_the_tile_stays_in_registers(name, multiply_add, fewest, stack):
    g = Graph()
    module = g.module([g.matmul(g.input(g.size(), 256), g.weight(256, 192)).maximum(0)])
    CpuPipeline(processor=name).apply(Context(), module)
    loops = inner_loops(emit_assembly(module, CPUS[name]))
    tile = max(loops, key=lambda loop: len(re.findall(multiply_add, loop)))
    assert len(re.findall(multiply_add, tile)) >= fewest
    assert not re.search(stack, tile)


def run_on_aarch64(module, inputs, folder):
    return Example(apc.build(module, "aarch64"), folder).run(inputs)


@pytest.mark.slow
def test_the_demo_model_on_aarch64(tmp_path):
    reference = Reference(DEMO)
    image = np.random.default_rng(0).standard_normal((2, 3, 33, 101), np.float32)
    [result] = run_on_aarch64(reference.module.clone(), [image], tmp_path)
    assert_close(result, *reference.run({"image": image}), 2e-5)


def test_convolutions_and_ragged_rows_on_aarch64(tmp_path):
    g = Graph()
    x = g.input(1, g.size(), g.size(), 20)
    module = g.module(
        [g.conv(x, 26, 3), g.conv(x, 10, 3, stride=2, groups=2), g.softmax(x, [1, 2])]
    )
    inputs = g.feed([13, 22])
    results = run_on_aarch64(module.clone(), inputs, tmp_path)
    for result, wanted in zip(results, interpret(module, inputs), strict=True):
        assert_close(result, wanted, 2e-5)
