"""The `host` dialect: what a scheduled `main` does around its kernels.

The ops print in the generic form, so that MLIR can read a GPU module without knowing them.
"""

from xdsl.ir import Dialect

from ap_dialects.host.attributes import ORIGINS, TARGET, WORK, SizesAttr, target_of
from ap_dialects.host.buffers import (
    ArenaOp,
    CopyOp,
    GrowableOp,
    ReserveOp,
    SwapOp,
    ViewOp,
    WeightOp,
)
from ap_dialects.host.signature import InputOp, LateOutputOp, OutputOp, RequireOp, SymbolOp
from ap_dialects.host.steps import (
    CheckOp,
    CheckStatusOp,
    FailureOp,
    LaunchOp,
    PollOp,
    SizeOp,
    StatusOp,
)

__all__ = [
    "ORIGINS",
    "TARGET",
    "WORK",
    "ArenaOp",
    "CheckOp",
    "CheckStatusOp",
    "CopyOp",
    "FailureOp",
    "GrowableOp",
    "InputOp",
    "LateOutputOp",
    "LaunchOp",
    "OutputOp",
    "PollOp",
    "RequireOp",
    "ReserveOp",
    "SizeOp",
    "SizesAttr",
    "StatusOp",
    "SwapOp",
    "SymbolOp",
    "ViewOp",
    "WeightOp",
    "target_of",
]

Host = Dialect(
    "host",
    [
        SymbolOp,
        InputOp,
        RequireOp,
        OutputOp,
        LateOutputOp,
        WeightOp,
        ArenaOp,
        GrowableOp,
        ViewOp,
        ReserveOp,
        SwapOp,
        CopyOp,
        SizeOp,
        LaunchOp,
        StatusOp,
        FailureOp,
        CheckOp,
        CheckStatusOp,
        PollOp,
    ],
    [SizesAttr],
)
