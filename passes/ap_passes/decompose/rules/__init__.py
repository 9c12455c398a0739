"""The shipped decompositions, a file per family. Importing a file registers its rules."""

from ap_passes.decompose.rules import (
    activations,
    arithmetic,
    convolution,
    creation,
    movement,
    pooling,
    reductions,
    resize,
)

__all__ = [
    "activations",
    "arithmetic",
    "convolution",
    "creation",
    "movement",
    "pooling",
    "reductions",
    "resize",
]
