"""Paddle's ops as primitives. `decomposes` registers a rule, which is written on `Tensor`s."""

from ap_passes.decompose.registry import decomposes
from ap_passes.extensions import built_in
from ap_passes.tracing.tensor import Tensor, Tracer

with built_in():
    from ap_passes.decompose import cpu_rules, rules

__all__ = ["Tensor", "Tracer", "cpu_rules", "decomposes", "rules"]
