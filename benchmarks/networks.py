"""Architectures and fusion graphs for the comparison, with random weights."""

import paddle
import paddle.nn.functional as F
from paddle import nn


def conv_block(inputs: int, outputs: int, size: int = 3, **options: int) -> nn.Layer:
    padding = size // 2 * options.get("dilation", 1)
    conv = nn.Conv2D(inputs, outputs, size, padding=padding, bias_attr=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.ReLU())


class UNet(nn.Layer):
    """Odd channel counts, skip concats, transposed convolution and a bilinear resize."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.LayerList(
            nn.Sequential(conv_block(a, b), conv_block(b, b)) for a, b in ((3, 14), (14, 28), (28, 52))
        )
        self.widen = nn.Conv2DTranspose(52, 28, 4, stride=2, padding=1)
        self.up = nn.LayerList([conv_block(56, 28), conv_block(42, 14)])
        self.head = nn.Conv2D(14, 5, 1)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        fine = self.down[0](x)
        middle = self.down[1](F.max_pool2d(fine, 2))
        coarse = self.down[2](F.max_pool2d(middle, 2))
        middle = self.up[0](paddle.concat([self.widen(coarse), middle], 1))
        enlarged = F.interpolate(middle, scale_factor=2, mode="bilinear")
        return F.softmax(self.head(self.up[1](paddle.concat([enlarged, fine], 1))), 1)


class AtrousPyramid(nn.Layer):
    """Strided and dilated convolutions, as in DeepLab."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            conv_block(3, 24, 5, stride=2), conv_block(24, 48, stride=2), conv_block(48, 100, stride=2)
        )
        self.rates = nn.LayerList(conv_block(100, 60, dilation=rate) for rate in (1, 2, 4, 6))
        self.head = nn.Sequential(conv_block(240, 60, 1), nn.Conv2D(60, 19, 1))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        features = self.trunk(x)
        scores = self.head(paddle.concat([rate(features) for rate in self.rates], 1))
        return F.interpolate(scores, scale_factor=8, mode="bilinear")


class VisionTransformer(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2D(3, 192, 16, stride=16)
        self.places = self.create_parameter([1, 196, 192])
        layer = nn.TransformerEncoderLayer(192, 3, 768, activation="gelu", normalize_before=True)
        self.layers = nn.TransformerEncoder(layer, 8, nn.LayerNorm(192))
        self.head = nn.Linear(192, 100)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        tokens = self.patches(x).flatten(2).transpose([0, 2, 1]) + self.places
        return self.head(self.layers(tokens).mean(1))


class ConvNextBlock(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2D(width, width, 7, padding=3, groups=width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return x + self.mix(self.spatial(x).transpose([0, 2, 3, 1])).transpose([0, 3, 1, 2])


def convnext() -> nn.Layer:
    layers: list[nn.Layer] = []
    for inputs, width, stride in ((3, 40, 4), (40, 80, 2), (80, 160, 2)):
        layers += [nn.Conv2D(inputs, width, stride, stride=stride), nn.GroupNorm(4, width)]
        layers += [ConvNextBlock(width), ConvNextBlock(width)]
    return nn.Sequential(*layers)


def perceptron() -> nn.Layer:
    return nn.Sequential(
        nn.Linear(429, 1000), nn.ReLU(), nn.Linear(1000, 500), nn.ReLU(), nn.Linear(500, 3)
    )


class ColumnStatistics(nn.Layer):
    """Reductions over the outer axis."""

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        centred = x - x.mean(0, keepdim=True)
        return centred * paddle.rsqrt((centred * centred).mean(0, keepdim=True) + 1e-5)


class ShortSoftmax(nn.Layer):
    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return F.softmax(x * 2)


class LongRows(nn.Layer):
    def forward(self, x: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
        return (x * y).sum(-1) * paddle.rsqrt((x * x).sum(-1) * (y * y).sum(-1))


class RunTimeProduct(nn.Layer):
    def forward(self, a: paddle.Tensor, b: paddle.Tensor) -> paddle.Tensor:
        return F.sigmoid(paddle.matmul(a, b, transpose_y=True) * 0.1)


class GatedUnit(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(200, 600)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        value, gate = paddle.chunk(self.project(x), 2, -1)
        return value * F.silu(gate)


class ResizeAndJoin(nn.Layer):
    def forward(self, coarse: paddle.Tensor, fine: paddle.Tensor) -> paddle.Tensor:
        nearest = F.interpolate(coarse, scale_factor=2, mode="nearest")
        smooth = F.interpolate(coarse, scale_factor=2, mode="bilinear")
        return F.relu(paddle.concat([nearest + fine, smooth * fine], 1))


class ImageToPlanes(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.mean, self.gain = (self.create_parameter([3]) for _ in range(2))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return ((x - self.mean) * self.gain).transpose([0, 3, 1, 2])


class TransposeAndAdd(nn.Layer):
    def forward(self, x: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
        return paddle.tanh(x.transpose([0, 2, 1]) + y)


class PlanarPool(nn.Layer):
    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return F.max_pool2d(F.relu(x), 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1)
