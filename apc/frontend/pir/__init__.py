"""Paddle 3's JSON format: its reader and its mappers."""

from ap_passes.extensions import built_in

with built_in():
    from apc.frontend.pir import mappers

__all__ = ["mappers"]
