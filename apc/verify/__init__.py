"""`apc verify`: is compiled code right, and if not, from which op on?"""

from apc.verify.report import Divergence, Report
from apc.verify.search import verify

__all__ = ["Divergence", "Report", "verify"]
