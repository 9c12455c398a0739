"""The `pd_op` dialect: Paddle's ops, with Paddle 3's names, operand order and defaults.

An op has only the results that matter for inference. Its decomposition gives it a meaning.
"""

from xdsl.ir import Dialect

from ap_dialects.pd_op.base import PaddleOp
from ap_dialects.pd_op.base import declare as declare
from ap_dialects.pd_op.detection import *  # noqa: F403
from ap_dialects.pd_op.dynamic import *  # noqa: F403
from ap_dialects.pd_op.elementwise import *  # noqa: F403
from ap_dialects.pd_op.fused import *  # noqa: F403
from ap_dialects.pd_op.layers import *  # noqa: F403
from ap_dialects.pd_op.parameter import ParameterOp
from ap_dialects.pd_op.quantisation import *  # noqa: F403
from ap_dialects.pd_op.reductions import *  # noqa: F403
from ap_dialects.pd_op.resampling import *  # noqa: F403
from ap_dialects.pd_op.tensors import *  # noqa: F403
from ap_dialects.pd_op.windows import *  # noqa: F403

OPS: dict[str, type[PaddleOp]] = {
    op.name.removeprefix("pd_op."): op
    for op in list(globals().values())
    if isinstance(op, type) and issubclass(op, PaddleOp) and op is not PaddleOp
}

PdOp = Dialect("pd_op", [ParameterOp, *OPS.values()])
