"""Weights as the right operands of matmuls."""

import math

import numpy as np

from ap_dialects.tensors import Array


def filter_by_group(weights: Array, groups: int) -> Array:
    """[window..., inputs, outputs] as [group, depth, columns]."""
    *depths, outputs = weights.shape
    return weights.reshape(math.prod(depths), groups, outputs // groups).swapaxes(0, 1)


def pad_columns(matrices: Array, multiple: int) -> Array:
    """Fills up the last axis with zeros."""
    spare = -matrices.shape[-1] % multiple
    return np.pad(matrices, [(0, 0)] * (matrices.ndim - 1) + [(0, spare)]) if spare else matrices
