"""Legacy ops as `pd_op` ops. Importing this package registers the mappers."""

from apc.frontend.legacy import fused, renamed, rewritten
from apc.frontend.legacy.rows import legacy, row

__all__ = ["fused", "legacy", "renamed", "rewritten", "row"]
