"""Resizing an image, and sampling it on a grid."""

from typing import Any

from ap_dialects.pd_op.base import PaddleOp, declare


def _interpolation(name: str, **attributes: Any) -> type[PaddleOp]:
    return declare(
        name,
        "x out_size? size_tensor? scale_tensor?",
        data_format="NCHW",
        out_d=0,
        out_h=0,
        out_w=0,
        scale=(),
        align_corners=True,
        align_mode=1,
        **attributes,
    )


NearestInterpOp = _interpolation("nearest_interp")
LinearInterpOp = _interpolation("linear_interp")
BilinearInterpOp = _interpolation("bilinear_interp")
TrilinearInterpOp = _interpolation("trilinear_interp")
BicubicInterpOp = _interpolation("bicubic_interp")
InterpAntialiasOp = _interpolation("interp_antialias", interp_method="bilinear")
GridSampleOp = declare(
    "grid_sample", "x grid", mode="bilinear", padding_mode="zeros", align_corners=True
)
AffineGridOp = declare("affine_grid", "theta output_shape", align_corners=True)
