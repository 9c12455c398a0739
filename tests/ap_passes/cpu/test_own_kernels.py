"""Schedules from outside get the model's epilogue, with its addressing."""

import numpy as np
import pytest
from xdsl.context import Context

import apc
from ap_dialects import ap, host, pd_op
from ap_dialects.tensors import dtype_of, shape_of
from ap_passes.cpu.kernel import schedules
from ap_passes.pipelines import CpuPipeline
from apc.modules import parse_module
from apc.reference import Reference
from support import assert_same

pytestmark = pytest.mark.usefixtures("own_registrations")

ANY = "tensor<?x?xf32>"
MODEL = f"""
func.func @main(%x: {ANY}, %w: tensor<5x?xf32>, %bias: tensor<?xf32>) -> ({ANY}, {ANY})
    attributes {{ap.inputs = ["x", "w", "bias"]}} {{
  %product = pd_op.matmul(%x, %w) : {ANY} loc("fc")
  %sum = pd_op.add(%product, %bias) : {ANY}
  %tanh = pd_op.tanh(%sum) : {ANY}
  %turned = pd_op.transpose(%tanh) {{perm = [1, 0]}} : {ANY}
  func.return %sum, %turned : {ANY}, {ANY}
}}"""
DIMS = {"w": [5, "n"], "bias": ["n"]}


def plain_matmul(site, op):
    (a, b), [product], body = op.operands, op.results, site.body
    (rows, columns), depth, dtype = shape_of(product), shape_of(a)[-1], dtype_of(product)
    with site.launch("plain", rows, cost=columns * depth) as k:
        for row in k.items():
            for column, lanes in k.sweep(columns, dtype):

                def step(d, sums):
                    left = body.at(lanes, [row, d]).read(a)
                    return [left.fma(body.at(lanes, [d, column]).read(b), sums[0])]

                [total] = k.fold(depth, [k.constant(0, dtype).spread(lanes.width)], step)
                body.at(lanes, [row, column], {product: total}).store()


def kernels_that_agree(**options):
    module, rng = parse_module(MODEL), np.random.default_rng(0)
    model, reference = apc.compile(module, dims=DIMS, **options), Reference(module)
    for rows, columns in ((0, 3), (1, 1), (7, 37)):
        shapes = {"x": (rows, 5), "w": (5, columns), "bias": (columns,)}
        feed = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        assert_same(model.run(feed), reference.run(feed))
    return [launch.kernel.rpartition("_")[0] for launch in model.interface.launches]


def test_a_schedule_for_a_primitive_replaces_the_built_in_one():
    schedules(ap.MatmulOp)(plain_matmul)
    assert kernels_that_agree() == ["plain"]


def test_a_schedule_that_declines_leaves_the_op_to_the_next():
    asked = []
    schedules(ap.MatmulOp)(lambda site, op: asked.append(op.name) or False)
    assert "plain" not in kernels_that_agree()
    assert asked == ["ap.matmul"]


def test_a_paddle_op_that_is_kept_whole_needs_a_schedule_and_then_takes_the_epilogue():
    with pytest.raises(apc.UnsupportedError, match=r"^fc.* has no CPU schedule"):
        kernels_that_agree(keep=["matmul"])
    schedules(pd_op.MatmulOp)(plain_matmul)
    assert kernels_that_agree(keep=["matmul"]) == ["plain"]


def test_each_size_and_buffer_reaches_a_kernel_once():
    schedules(ap.MatmulOp)(plain_matmul)
    module = parse_module(MODEL)
    for step in CpuPipeline(dims=("w=5,n", "bias=n")).passes()[:-1]:
        step.apply(Context(), module)
    [launch] = [op for op in module.walk() if isinstance(op, host.LaunchOp)]
    assert len(set(launch.arguments)) == len(launch.arguments)
    assert sum(argument.type.name == "memref" for argument in launch.arguments) == 5
