"""Small graphs whose speed depends on fusion."""

import paddle
import paddle.nn.functional as F
from networks import linear, rms_norm, rotate
from paddle import Tensor, nn


class MatmulBiasRelu(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.project = linear(128, 32)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.project(x))


class MatmulLongEpilogue(nn.Layer):
    """Two outputs, and operands that broadcast along different axes."""

    def __init__(self) -> None:
        super().__init__()
        self.project = linear(64, 256)

    def forward(
        self, x: Tensor, residual: Tensor, row_scale: Tensor, batch_bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        y = F.gelu(self.project(x) * row_scale + batch_bias)
        return y, paddle.tanh(y) * F.sigmoid(residual) + residual


class ResidualLayerNorm(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.bias = self.create_parameter([768])
        self.norm = nn.LayerNorm(768)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.norm(x + self.bias + residual)


class RmsNormRotary(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.weight = self.create_parameter([64])

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return rotate(rms_norm(x, self.weight).transpose([0, 2, 1, 3]), cos, sin)


class MaskedAttention(nn.Layer):
    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        scores = paddle.matmul(q, k, transpose_y=True) * 0.125 + mask
        return paddle.matmul(F.softmax(scores), v)


class GroupNormSilu(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, 128)

    def forward(self, x: Tensor, shift: Tensor) -> Tensor:
        return F.silu(self.norm(x + shift.unsqueeze([2, 3])))


class ColumnStatistics(nn.Layer):
    """Reductions over the outer axis."""

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(0, keepdim=True)
        return centred * paddle.rsqrt((centred * centred).mean(0, keepdim=True) + 1e-5)


class ShortSoftmax(nn.Layer):
    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x * 2)


class LongRows(nn.Layer):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (x * y).sum(-1) * paddle.rsqrt((x * x).sum(-1) * (y * y).sum(-1))


class RunTimeMatmul(nn.Layer):
    """Neither operand is a weight."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return F.sigmoid(paddle.matmul(a, b, transpose_y=True) * 0.1)


class GatedUnit(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(200, 600)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = paddle.chunk(self.project(x), 2, -1)
        return value * F.silu(gate)


class ResizeAndJoin(nn.Layer):
    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        nearest = F.interpolate(coarse, scale_factor=2, mode="nearest")
        smooth = F.interpolate(coarse, scale_factor=2, mode="bilinear")
        return F.relu(paddle.concat([nearest + fine, smooth * fine], 1))


class ImageToPlanes(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.mean, self.gain = (self.create_parameter([3]) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.gain).transpose([0, 3, 1, 2])


class TransposeAndAdd(nn.Layer):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return paddle.tanh(x.transpose([0, 2, 1]) + y)


class PlanarPool(nn.Layer):
    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.relu(x), 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1)
