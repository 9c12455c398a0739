"""The workloads that are defined in Python, as a PyTorch user would write them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from cases import SQUARE
from torch import Tensor

Weights = dict[str, Tensor]


def load_weights(folder: Path, device: str) -> Weights:
    """A matrix of a linear layer is transposed, to PyTorch's layout."""
    weights = {}
    for name, array in np.load(folder / "twin" / "weights.npz").items():
        is_linear = array.ndim == 2 and not name.startswith(("words", "places"))
        weights[name] = torch.from_numpy(np.ascontiguousarray(array.T if is_linear else array))
    return {name: weight.to(device) for name, weight in weights.items()}


def linear(w: Weights, name: str, x: Tensor) -> Tensor:
    return F.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def layer_norm(w: Weights, name: str, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def heads(x: Tensor, count: int) -> Tensor:
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def encoder(w: Weights, ids: Tensor) -> list[Tensor]:
    x = F.embedding(ids, w["words.weight"]) + w["places.weight"][: ids.shape[1]]
    x = layer_norm(w, "norm", x)
    mask = (ids == 0)[:, None, None] * -1e4
    for number in range(6):
        layer = f"layers.layers.{number}"
        q, k, v = (heads(linear(w, f"{layer}.self_attn.{part}_proj", x), 12) for part in "qkv")
        mixed = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = layer_norm(w, f"{layer}.norm1", x + linear(w, f"{layer}.self_attn.out_proj", mixed))
        hidden = F.gelu(linear(w, f"{layer}.linear1", x))
        x = layer_norm(w, f"{layer}.norm2", x + linear(w, f"{layer}.linear2", hidden))
    return [x]


def decoder_block(w: Weights, x: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    q, k, v = heads(linear(w, "qkv", rms_norm(x, w["norm1"])), 24).chunk(3, 1)
    q, k = rotate(q, cos, sin), rotate(k, cos, sin)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + linear(w, "out", mixed.transpose(1, 2).flatten(2))
    normed = rms_norm(x, w["norm2"])
    return [x + linear(w, "down", F.silu(linear(w, "gate", normed)) * linear(w, "up", normed))]


def matmul_bias_relu(w: Weights, x: Tensor) -> list[Tensor]:
    return [F.relu(linear(w, "project", x))]


def matmul_long_epilogue(
    w: Weights, x: Tensor, residual: Tensor, row_scale: Tensor, batch_bias: Tensor
) -> list[Tensor]:
    y = F.gelu(linear(w, "project", x) * row_scale + batch_bias)
    return [y, torch.tanh(y) * torch.sigmoid(residual) + residual]


def residual_layer_norm(w: Weights, x: Tensor, residual: Tensor) -> list[Tensor]:
    return [layer_norm(w, "norm", x + w["bias"] + residual)]


def rms_norm_rotary(w: Weights, x: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    return [rotate(rms_norm(x, w["weight"]).transpose(1, 2), cos, sin)]


def masked_attention(w: Weights, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> list[Tensor]:
    return [F.scaled_dot_product_attention(q, k, v, mask)]


def group_norm_silu(w: Weights, x: Tensor, shift: Tensor) -> list[Tensor]:
    return [F.silu(F.group_norm(x + shift[..., None, None], 32, w["norm.weight"], w["norm.bias"]))]


TWINS: dict[str, Callable[..., list[Tensor]]] = {SQUARE: matmul_bias_relu} | {
    twin.__name__: twin
    for twin in (
        encoder,
        decoder_block,
        matmul_bias_relu,
        matmul_long_epilogue,
        residual_layer_norm,
        rms_norm_rotary,
        masked_attention,
        group_norm_silu,
    )
}
