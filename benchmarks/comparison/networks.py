"""Architectures for the comparison, with random weights."""

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn


def conv_block(inputs: int, outputs: int, size: int = 3, **options: int) -> nn.Layer:
    padding = size // 2 * options.get("dilation", 1)
    conv = nn.Conv2D(inputs, outputs, size, padding=padding, bias_attr=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.ReLU())


class UNet(nn.Layer):
    """Odd channel counts, skip concats, transposed convolution and a bilinear resize."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.LayerList(
            nn.Sequential(conv_block(a, b), conv_block(b, b))
            for a, b in ((3, 14), (14, 28), (28, 52))
        )
        self.widen = nn.Conv2DTranspose(52, 28, 4, stride=2, padding=1)
        self.up = nn.LayerList([conv_block(56, 28), conv_block(42, 14)])
        self.head = nn.Conv2D(14, 5, 1)

    def forward(self, x: Tensor) -> Tensor:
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
            conv_block(3, 24, 5, stride=2),
            conv_block(24, 48, stride=2),
            conv_block(48, 100, stride=2),
        )
        self.rates = nn.LayerList(conv_block(100, 60, dilation=rate) for rate in (1, 2, 4, 6))
        self.head = nn.Sequential(conv_block(240, 60, 1), nn.Conv2D(60, 19, 1))

    def forward(self, x: Tensor) -> Tensor:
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

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.patches(x).flatten(2).transpose([0, 2, 1]) + self.places
        return self.head(self.layers(tokens).mean(1))


class ConvNextBlock(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2D(width, width, 7, padding=3, groups=width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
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


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    random_bias = paddle.ParamAttr(initializer=nn.initializer.Normal(std=0.1))
    return nn.Linear(inputs, outputs, bias_attr=random_bias if bias else False)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = paddle.chunk(x, 2, axis=-1)
    return x * cos + paddle.concat([-high, low], axis=-1) * sin


class Encoder(nn.Layer):
    """A text encoder of MiniLM's size: 6 layers, 384 wide, 12 heads."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(8000, 384)
        self.places = nn.Embedding(512, 384)
        self.norm = nn.LayerNorm(384)
        layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu")
        self.layers = nn.TransformerEncoder(layer, 6)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.places(paddle.arange(ids.shape[1])))
        return self.layers(x, (ids == 0).astype("float32").unsqueeze([1, 2]) * -1e4)


class DecoderBlock(nn.Layer):
    """One LLaMA-style block: RMS norm, rotary embedding, causal attention, SwiGLU."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = linear(512, 1536, bias=False)
        self.out = linear(512, 512, bias=False)
        self.gate = linear(512, 1408, bias=False)
        self.up = linear(512, 1408, bias=False)
        self.down = linear(1408, 512, bias=False)
        self.norm1, self.norm2 = (self.create_parameter([512]) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(rms_norm(x, self.norm1)).reshape([0, 0, 24, 64])
        q, k, v = paddle.chunk(qkv.transpose([0, 2, 1, 3]), 3, axis=1)
        scores = paddle.matmul(rotate(q, cos, sin), rotate(k, cos, sin), transpose_y=True)
        future = paddle.triu(paddle.full([x.shape[1], x.shape[1]], -1e9), 1)
        mixed = paddle.matmul(F.softmax(scores * 0.125 + future), v)
        x = x + self.out(mixed.transpose([0, 2, 1, 3]).reshape([0, 0, 512]))
        normed = rms_norm(x, self.norm2)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))
