"""Activation functions."""

import math

from ap_dialects import pd_op
from ap_dialects.errors import Unsupported
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import fmax
from ap_passes.decompose.rules.axes import unstack
from ap_passes.decompose.rules.elementary import erf, exp, log, tanh
from ap_passes.decompose.rules.layouts import per_channel
from ap_passes.decompose.rules.operands import scalar_like
from ap_passes.tracing.tensor import Operand, Tensor

_TANH_SATURATES = 20
"""From here on, tanh is 1 in every type."""


@decomposes(pd_op.ReluOp)
def relu(x: Tensor) -> Tensor:
    """NaN gives 0, as in Paddle."""
    return fmax(x, 0)


@decomposes(pd_op.Relu6Op)
def relu6(x: Tensor) -> Tensor:
    return x.clamp(0, 6)


@decomposes(pd_op.HardtanhOp)
def hardtanh(x: Tensor, *, t_min: float, t_max: float) -> Tensor:
    return x.clamp(t_min, t_max)


@decomposes(pd_op.LeakyReluOp)
def leaky_relu(x: Tensor, *, negative_slope: Operand) -> Tensor:
    return (x < 0).where(x * negative_slope, x)


@decomposes(pd_op.PreluOp)
def prelu(x: Tensor, alpha: Tensor, *, data_format: str, mode: str) -> Tensor:
    if mode == "channel":
        slope = per_channel(alpha, x, data_format)
    else:
        shapes = {"all": (), "element": x.shape[1:]}
        slope = alpha.reshape(shapes[mode])
    return leaky_relu(x, negative_slope=slope)


@decomposes(pd_op.RreluOp, limits="Inference mode only.")
def rrelu(x: Tensor, *, lower: float, upper: float) -> Tensor:
    return leaky_relu(x, negative_slope=(lower + upper) / 2)


@decomposes(pd_op.ThresholdedReluOp)
def thresholded_relu(x: Tensor, *, threshold: float, value: float) -> Tensor:
    return (x <= threshold).where(value, x)


@decomposes(pd_op.EluOp)
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return (x > 0).where(x, (exp(x) - 1) * alpha)


@decomposes(pd_op.CeluOp)
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return (x < 0).where((exp(x / alpha) - 1) * alpha, x)


@decomposes(pd_op.SeluOp)
def selu(x: Tensor, *, scale: float, alpha: float) -> Tensor:
    return elu(x, alpha=alpha) * scale


@decomposes(pd_op.SigmoidOp)
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (exp(-x) + 1)


@decomposes(pd_op.LogsigmoidOp)
def logsigmoid(x: Tensor) -> Tensor:
    return x.minimum(0) - log(exp(-abs(x)) + 1)


@decomposes(pd_op.SiluOp, pd_op.SwishOp)
def silu(x: Tensor) -> Tensor:
    return x / (exp(-x) + 1)


@decomposes(pd_op.SwigluOp)
def swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    """Without y, the two operands are the halves of the last axis of x."""
    if y is None:
        x, y = unstack(x.split_axis(-1, 2, -1), -2)
    return silu(x) * y


@decomposes(pd_op.GeluOp)
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    """x times the normal distribution function, (1 + erf(x / sqrt(2))) / 2."""
    if approximate:
        slope = math.sqrt(2 / math.pi)
        error_function = tanh(x * (x * x * (0.044715 * slope) + slope))
    else:
        error_function = erf(x * math.sqrt(0.5))
    return x * (error_function * 0.5 + 0.5)


@decomposes(pd_op.SoftplusOp)
def softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    scaled = x * beta
    return (scaled > threshold).where(x, log(exp(scaled) + 1) / beta)


@decomposes(pd_op.MishOp)
def mish(x: Tensor, **attributes: float) -> Tensor:
    """x * tanh(softplus(x)). With e = exp(x) and n = e * (e + 2), the second factor is
    n / (n + 2), which needs neither tanh nor log."""
    threshold = attributes["lambda"]  # a keyword in Python
    if threshold < _TANH_SATURATES:
        return x * tanh(softplus(x, beta=1, threshold=threshold))
    e = (exp(x.minimum(_TANH_SATURATES)) + 1) - 1  # rounds a tiny e away, as Paddle's 1 + e does
    n = e * (e + 2)
    return x * (n / (n + 2))


@decomposes(pd_op.SoftsignOp)
def softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@decomposes(pd_op.StanhOp)
def stanh(x: Tensor, *, scale_a: float, scale_b: float) -> Tensor:
    return tanh(x * scale_a) * scale_b


@decomposes(pd_op.HardsigmoidOp)
def hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return (x * slope + offset).clamp(0, 1)


@decomposes(pd_op.HardswishOp)
def hardswish(x: Tensor) -> Tensor:
    return (x + 3).clamp(0, 6) * x / 6


@decomposes(pd_op.HardshrinkOp)
def hardshrink(x: Tensor, *, threshold: float) -> Tensor:
    return x * (abs(x) >= threshold).cast(x.dtype)


@decomposes(pd_op.SoftshrinkOp)
def softshrink(x: Tensor, *, threshold: float) -> Tensor:
    return x - x.clamp(-threshold, threshold)


@decomposes(pd_op.TanhShrinkOp)
def tanh_shrink(x: Tensor) -> Tensor:
    return x - tanh(x)


@decomposes(pd_op.MaxoutOp)
def maxout(x: Tensor, *, groups: int, axis: int) -> Tensor:
    """The maximum of each run of `groups` channels."""
    run_axis = x.axis(axis) + 1
    return x.split_axis(axis, -1, groups).reduce("max", [run_axis]).squeeze([run_axis])


@decomposes(pd_op.DropoutOp, limits="Inference mode only.")
def dropout(x: Tensor, seed: Tensor | None, p: Tensor, *, mode: str) -> Tensor:
    if mode == "upscale_in_train":
        return x
    if mode == "downgrade_in_infer":
        return x * scalar_like(1 - p, x)
    raise Unsupported(f"the dropout mode {mode}")
