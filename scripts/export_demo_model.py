"""Writes `examples/demo_model`: a small untrained network in the style of a text recogniser.

Needs the `paddle` extra.
"""

from pathlib import Path

import paddle
from paddle import nn


def block(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Layer:
    norm = nn.BatchNorm2D(outputs)
    norm.weight.set_value(paddle.uniform([outputs], min=0.5, max=1.5))
    norm.bias.set_value(paddle.randn([outputs]) * 0.2)
    conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, norm, nn.Hardswish())


class Recogniser(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(block(3, 16, 3, 2), block(16, 16, 3, 2, 16), block(16, 32, 1))
        self.context = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu")
        self.classes = nn.Linear(32, 10)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        columns = self.features(image).mean(axis=2).transpose([0, 2, 1])
        return nn.functional.softmax(self.classes(self.context(columns)))


if __name__ == "__main__":
    paddle.seed(0)
    network = Recogniser()
    network.eval()
    prefix = Path(__file__).parent.parent / "examples" / "demo_model" / "inference"
    paddle.jit.save(
        network, str(prefix), [paddle.static.InputSpec([None, 3, None, None], name="image")]
    )
    prefix.with_suffix(".pdiparams.info").unlink(missing_ok=True)  # a pickle, for training only
