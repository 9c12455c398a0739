"""Legacy ops as `pd_op` ops. Importing this package registers the mappers."""

from ap_passes.extensions import built_in
from apc.frontend.legacy.rows import legacy, row

with built_in():
    from apc.frontend.legacy import fused, renamed, rewritten

__all__ = ["fused", "legacy", "renamed", "rewritten", "row"]
