"""Activation functions."""

import math

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import scalar_like
from ap_passes.decompose.rules.layouts import per_channel
from ap_passes.decompose.tensor import Tensor


@decomposes(pd_op.ReluOp)
def relu(x: Tensor) -> Tensor:
    return x.maximum(0)


@decomposes(pd_op.HardtanhOp, pd_op.Relu6Op)
def hardtanh(x: Tensor, *, t_min: float = 0, t_max: float = 6) -> Tensor:
    return x.maximum(t_min).minimum(t_max)


@decomposes(pd_op.LeakyReluOp)
def leaky_relu(x: Tensor, *, negative_slope: float) -> Tensor:
    return (x < 0).where(x * negative_slope, x)


@decomposes(pd_op.PreluOp)
def prelu(x: Tensor, alpha: Tensor, *, data_format: str, mode: str) -> Tensor:
    if mode == "channel":
        slope = per_channel(alpha, x, data_format)
    else:
        slope = alpha.reshape({"all": (), "element": x.shape[1:]}[mode])
    return (x < 0).where(x * slope, x)


@decomposes(pd_op.EluOp)
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return (x > 0).where(x, (x.apply(ap.ExpOp) - 1) * alpha)


@decomposes(pd_op.SigmoidOp)
def sigmoid(x: Tensor) -> Tensor:
    return 1 / ((-x).apply(ap.ExpOp) + 1)


@decomposes(pd_op.SiluOp, pd_op.SwishOp)
def silu(x: Tensor) -> Tensor:
    return x / ((-x).apply(ap.ExpOp) + 1)


@decomposes(pd_op.HardsigmoidOp)
def hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return hardtanh(x * slope + offset, t_max=1)


@decomposes(pd_op.HardswishOp)
def hardswish(x: Tensor) -> Tensor:
    return x * hardsigmoid(x, slope=1 / 6, offset=0.5)


@decomposes(pd_op.GeluOp)
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    if approximate:
        root = math.sqrt(2 / math.pi)
        odd = (x * (x * x * (0.044715 * root) + root)).apply(ap.TanhOp)
    else:
        odd = (x * math.sqrt(0.5)).apply(ap.ErfOp)
    return x * (odd * 0.5 + 0.5)


@decomposes(pd_op.DropoutOp)
def dropout(x: Tensor, seed: Tensor | None, p: Tensor, *, mode: str) -> Tensor:
    if mode not in ("upscale_in_train", "downgrade_in_infer"):
        raise Unsupported(f"the dropout mode {mode}")
    return x if mode == "upscale_in_train" else x * scalar_like(1 - p, x)
