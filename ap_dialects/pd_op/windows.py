"""Ops that slide a window: convolution and pooling."""

from typing import Any

from ap_dialects.pd_op.base import declare


def _window_attributes(rank: int) -> dict[str, Any]:
    return {
        "strides": (1,) * rank,
        "paddings": (0,) * rank,
        "padding_algorithm": "EXPLICIT",
        "data_format": "NCHW" if rank == 2 else "NCDHW",
    }


def conv_attributes(rank: int) -> dict[str, Any]:
    return _window_attributes(rank) | {"dilations": (1,) * rank, "groups": 1}


# Convolution
Conv2dOp = declare("conv2d", "x filter", **conv_attributes(2))
Conv3dOp = declare("conv3d", "x filter", **conv_attributes(3))
DepthwiseConv2dOp = declare("depthwise_conv2d", "x filter", **conv_attributes(2))
Conv2dTransposeOp = declare(
    "conv2d_transpose", "x filter output_size?", **conv_attributes(2), output_padding=()
)
Conv3dTransposeOp = declare(
    "conv3d_transpose", "x filter", **conv_attributes(3), output_padding=(), output_size=()
)
DepthwiseConv2dTransposeOp = declare(
    "depthwise_conv2d_transpose", "x filter output_size?", **conv_attributes(2), output_padding=()
)
DeformableConvOp = declare(
    "deformable_conv",
    "x offset filter mask?",
    strides=(1, 1),
    paddings=(0, 0),
    dilations=(1, 1),
    deformable_groups=1,
    groups=1,
)
UnfoldOp = declare("unfold", kernel_sizes=(), strides=(), paddings=(), dilations=())
FoldOp = declare("fold", output_sizes=(), kernel_sizes=(), strides=(), paddings=(), dilations=())

# Pooling
_WINDOW_MODES: dict[str, Any] = {"ceil_mode": False, "global_pooling": False, "adaptive": False}
_POOL: dict[str, Any] = _WINDOW_MODES | {"pooling_type": "max", "exclusive": True}
Pool2dOp = declare("pool2d", "x kernel_size", **_window_attributes(2), **_POOL)
Pool3dOp = declare("pool3d", kernel_size=(), **_window_attributes(3), **_POOL)
LpPool2dOp = declare(
    "lp_pool2d", "x kernel_size", **_window_attributes(2), **_WINDOW_MODES, norm_type=0.0
)
MaxPool2dWithIndexOp = declare(
    "max_pool2d_with_index", kernel_size=(), strides=(1, 1), paddings=(0, 0), **_WINDOW_MODES
)
MaxPool3dWithIndexOp = declare(
    "max_pool3d_with_index", kernel_size=(), strides=(1, 1, 1), paddings=(0, 0, 0), **_WINDOW_MODES
)
UnpoolOp = declare("unpool", "x indices output_size", data_format="NCHW")
Unpool3dOp = declare("unpool3d", "x indices", output_size=(), data_format="NCDHW")
