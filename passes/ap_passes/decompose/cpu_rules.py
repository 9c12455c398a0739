"""Decompositions that suit CPUs, where a second kernel costs little."""

from typing import Any

import numpy as np

from ap_dialects import pd_op
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.pooling import pool
from ap_passes.tracing.tensor import Tensor

SMALLEST_SEPARATED = 7
"""The side of a window."""


@decomposes(pd_op.Pool2dOp, target="cpu")
def separated_pool(x: Tensor, kernel_size: Tensor, **settings: Any) -> Tensor:
    """The maximum of a large window is that of its rows' maxima, which overlapping windows share:
    h + w comparisons for an element, in the place of h * w."""
    plain = {"pooling_type": "max", "strides": (1, 1), "padding_algorithm": "EXPLICIT"}
    plain |= dict.fromkeys(("ceil_mode", "global_pooling", "adaptive"), False)
    is_plain = all(settings[name] == value for name, value in plain.items())
    pads = settings["paddings"]
    sizes = [size.static or 0 for size in kernel_size.sizes()]
    if not is_plain or len(pads) != 2 or min(pads) < 1 or min(sizes) < SMALLEST_SEPARATED:
        return pool(x, kernel_size, **settings)
    height, width = sizes
    for window, paddings in ((1, width), (0, pads[1])), ((height, 1), (pads[0], 0)):
        settings["paddings"] = paddings
        x = pool(x, x.tracer.constant(np.array(window)), **settings)
    return x
