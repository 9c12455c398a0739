"""Running sums, products and extremes."""

from ap_dialects import pd_op
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.tensor import Tensor


@decomposes(pd_op.CumsumOp)
def cumsum(x: Tensor, axis: Tensor, *, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    x = x.merge_axes(0, x.rank) if flatten else x
    if not x.rank:
        return x * (not exclusive)
    number = 0 if flatten else x.axis(*axis.integers())
    x = x.flip(number) if reverse else x
    x = x.pad(number, 1, 0).part(number, 0, x.shape[number]) if exclusive else x
    sums = x.scan("add", number)
    return sums.flip(number) if reverse else sums
