"""Loops in decompositions."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block

from ap_dialects import ap
from ap_dialects.expr import Expr
from ap_dialects.tensors import tensor_type
from ap_passes.tracing.tensor import Tensor, concat

Step = Callable[[Expr, list[Tensor]], tuple[Sequence[Tensor], Tensor]]


def repeat(count: Expr, initial: Sequence[Tensor], step: Step) -> tuple[list[Tensor], Tensor]:
    """`step` is given its number and the state. It returns the next state, whose shapes do not
    change, and a tensor to keep. The result is the last state, and the kept tensors stacked."""
    tracer = initial[0].tracer
    number = tracer.new_symbol()
    outer = tracer.shapes, tracer.insert
    block = Block(arg_types=[x.value.type for x in initial])
    tracer.shapes = tracer.shapes.within(block)
    tracer.insert = block.add_op
    state, kept = step(number, [Tensor(tracer, argument) for argument in block.args])
    state = [new.with_shape(old.shape) for new, old in zip(state, initial, strict=True)]
    so_far = block.insert_arg(tensor_type([number, *kept.shape], kept.dtype), len(initial))
    longer = concat([Tensor(tracer, so_far), kept.unsqueeze(0)], 0)
    block.add_op(ap.YieldOp([x.value for x in (*state, longer)]))
    tracer.shapes.save_within(block)
    tracer.shapes, tracer.insert = outer

    operands = [x.value for x in (*initial, tracer.full(0, [0, *kept.shape], kept.dtype))]
    types = [*(x.value.type for x in initial), tensor_type([count, *kept.shape], kept.dtype)]
    loop = ap.ForOp.make(operands, [block], types, number, count)
    loop.location = tracer.location
    tracer.insert(loop)
    *last, stacked = (Tensor(tracer, result) for result in loop.results)
    return last, stacked
