"""The `ap` dialect: the few primitives that every op decomposes into, and their fusions."""

from xdsl.ir import Dialect, Operation

from ap_dialects.ap.anchors import (
    AnchorOp,
    Combiner,
    ConvOp,
    MatmulOp,
    ReduceOp,
    Slide,
    SlidingOp,
    WindowOp,
    neutral,
)
from ap_dialects.ap.base import Primitive
from ap_dialects.ap.control import AppendOp, ControlOp, FindOp, ForOp, IfOp, LoopOp, WhileOp
from ap_dialects.ap.data import ConcatOp, ConstantOp, GatherOp, IotaOp, SplatOp, ViewOp
from ap_dialects.ap.elementwise import (
    AbsOp,
    AddOp,
    AndOp,
    BitwiseOp,
    CastOp,
    CheckIndexOp,
    ComparisonOp,
    CosOp,
    DivOp,
    ElementwiseOp,
    EqualOp,
    ErfOp,
    ExpOp,
    FloatFunctionOp,
    FloorDivOp,
    FloorOp,
    FmaxOp,
    FmodOp,
    LessEqualOp,
    LessOp,
    Log2Op,
    Log10Op,
    LogOp,
    MaxOp,
    MinOp,
    MulOp,
    OrOp,
    PowOp,
    RoundOp,
    SelectOp,
    SinOp,
    SqrtOp,
    SubOp,
    TanhOp,
    XorOp,
)
from ap_dialects.ap.fusion import ChooseOp, FusionOp, IndexedOp, LoadOp, StoreOp, YieldOp
from ap_dialects.ap.sequential import Accumulation, ScanOp, ScatterOp, SearchOp, SortOp, Update
from ap_dialects.ap.slots import SlotsAttr
from ap_dialects.ap.suppression import SuppressOp
from ap_dialects.support.anchor import Anchor
from ap_dialects.weights import FileAttr, StoredAttr

__all__ = [
    "AP",
    "AbsOp",
    "Accumulation",
    "AddOp",
    "Anchor",
    "AnchorOp",
    "AndOp",
    "AppendOp",
    "BitwiseOp",
    "CastOp",
    "CheckIndexOp",
    "ChooseOp",
    "Combiner",
    "ComparisonOp",
    "ConcatOp",
    "ConstantOp",
    "ControlOp",
    "ConvOp",
    "CosOp",
    "DivOp",
    "ElementwiseOp",
    "EqualOp",
    "ErfOp",
    "ExpOp",
    "FindOp",
    "FloatFunctionOp",
    "FloorDivOp",
    "FloorOp",
    "FmaxOp",
    "FmodOp",
    "ForOp",
    "FusionOp",
    "GatherOp",
    "IfOp",
    "IndexedOp",
    "IotaOp",
    "LessEqualOp",
    "LessOp",
    "LoadOp",
    "Log2Op",
    "Log10Op",
    "LogOp",
    "LoopOp",
    "MatmulOp",
    "MaxOp",
    "MinOp",
    "MulOp",
    "OrOp",
    "PowOp",
    "Primitive",
    "ReduceOp",
    "RoundOp",
    "ScanOp",
    "ScatterOp",
    "SearchOp",
    "SelectOp",
    "SinOp",
    "Slide",
    "SlidingOp",
    "SortOp",
    "SplatOp",
    "SqrtOp",
    "StoreOp",
    "SubOp",
    "SuppressOp",
    "TanhOp",
    "Update",
    "ViewOp",
    "WhileOp",
    "WindowOp",
    "XorOp",
    "YieldOp",
    "neutral",
]

AP = Dialect(
    "ap",
    [
        op
        for op in list(globals().values())
        if isinstance(op, type)
        and issubclass(op, Operation)
        and "name" in vars(op)
        and op is not Operation
    ],
    [FileAttr, SlotsAttr, StoredAttr],
)
