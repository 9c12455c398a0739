"""`apc verify`: is compiled code right, and if not, from which op on?"""

from apc.verify.comparison import verify
from apc.verify.report import Divergence, Report

__all__ = ["Divergence", "Report", "verify"]
