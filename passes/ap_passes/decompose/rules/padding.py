"""Padding. A constant border is a concat, and any other is a view."""

from collections.abc import Sequence

from ap_dialects import pd_op
from ap_dialects.expr import Expr, Int, maximum, minimum
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import scalar_like
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.tracing.tensor import Operand, Tensor


def _filled(x: Tensor, axis: int, before: Int, after: Int, value: Operand) -> Tensor:
    """A negative amount crops."""
    front, back = (x.tracer.size(maximum(-amount, 0)) for amount in (before, after))
    kept = x.part(axis, front, x.shape[axis] - front - back)
    return kept.pad(axis, front + before, back + after, value)


def _continued(x: Tensor, axis: int, before: Expr, after: Expr, mode: str) -> Tensor:
    size = x.shape[axis]
    x.tracer.at_least(size, 1)
    for amount in (before, after) if mode == "reflect" else ():
        x.tracer.at_least(size, amount + 1)

    def source(output: Expr) -> Expr:
        position, last = output - before, size - 1
        return {
            "reflect": minimum(maximum(position, -position), 2 * last - position),
            "replicate": minimum(maximum(position, 0), last),
            "circular": position % size,
        }[mode]

    return x.along(axis, source, x.tracer.size(before + size + after))


@decomposes(pd_op.PadOp)
def pad(x: Tensor, pad_value: Tensor, *, paddings: Sequence[int]) -> Tensor:
    for axis, before, after in zip(range(x.rank), paddings[::2], paddings[1::2], strict=True):
        x = _filled(x, axis, before, after, scalar_like(pad_value, x))
    return x


@decomposes(pd_op.Pad3dOp)
def pad3d(x: Tensor, paddings: Tensor, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    """The paddings start from the last spatial axis."""
    x, amounts = to_channels_last(x, data_format), paddings.sizes()
    for axis, before, after in zip((3, 2, 1), amounts[::2], amounts[1::2], strict=True):
        if mode == "constant":
            x = _filled(x, axis, before, after, pad_value)
        elif (before, after) != (0, 0):
            x = _continued(x, axis, before, after, mode)
    return from_channels_last(x, data_format)
