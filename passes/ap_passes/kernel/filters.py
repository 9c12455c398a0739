"""A convolution's filter as the right operands of matmuls."""

import math

from ap_dialects.tensors import Array


def filter_by_group(weights: Array, groups: int) -> Array:
    """[window..., inputs, outputs] as [group, depth, columns]."""
    *depths, outputs = weights.shape
    return weights.reshape(math.prod(depths), groups, outputs // groups).swapaxes(0, 1)
