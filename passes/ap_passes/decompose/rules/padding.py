"""Padding. A constant border is a concat, and any other is a view."""

from collections.abc import Sequence

from ap_dialects import pd_op
from ap_dialects.expr import Expr, Int, maximum, minimum
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.layouts import from_channels_last, to_channels_last
from ap_passes.decompose.rules.operands import clamped, scalar_like
from ap_passes.tracing.tensor import Operand, Tensor


def _pad_with_constant(x: Tensor, axis: int, before: Int, after: Int, value: Operand) -> Tensor:
    """A negative amount crops."""
    crop_before = x.tracer.size(maximum(-before, 0))
    crop_after = x.tracer.size(maximum(-after, 0))
    cropped = x.part(axis, crop_before, x.shape[axis] - crop_before - crop_after)
    return cropped.pad(axis, before + crop_before, after + crop_after, value)


def _pad_with_own_elements(x: Tensor, axis: int, before: Expr, after: Expr, mode: str) -> Tensor:
    size = x.shape[axis]
    x.tracer.at_least(size, 1)
    if mode == "reflect":
        x.tracer.at_least(size, before + 1)
        x.tracer.at_least(size, after + 1)
    last = size - 1

    def source(output: Expr) -> Expr:
        position = output - before
        sources = {
            "reflect": minimum(maximum(position, -position), 2 * last - position),
            "replicate": clamped(position, 0, last),
            "circular": position % size,
        }
        return sources[mode]

    return x.along(axis, source, x.tracer.size(before + size + after))


@decomposes(pd_op.PadOp)
def pad(x: Tensor, pad_value: Tensor, *, paddings: Sequence[int]) -> Tensor:
    for axis, before, after in zip(range(x.rank), paddings[::2], paddings[1::2], strict=True):
        x = _pad_with_constant(x, axis, before, after, scalar_like(pad_value, x))
    return x


@decomposes(pd_op.Pad3dOp)
def pad3d(x: Tensor, paddings: Tensor, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    """The paddings start from the last spatial axis."""
    x = to_channels_last(x, data_format)
    amounts = paddings.sizes()
    for axis, before, after in zip((3, 2, 1), amounts[::2], amounts[1::2], strict=True):
        if mode == "constant":
            x = _pad_with_constant(x, axis, before, after, pad_value)
        elif (before, after) != (0, 0):
            x = _pad_with_own_elements(x, axis, before, after, mode)
    return from_channels_last(x, data_format)
