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
    LessEqualOp,
    LessOp,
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
from ap_dialects.ap.kernel import BlendOp, CompareOp, ConvertOp, LaunchOp, PrefetchOp, StopOp
from ap_dialects.ap.sequential import Accumulation, ScanOp, ScatterOp, SearchOp, SortOp, Update
from ap_dialects.ap.suppression import SuppressOp
from ap_dialects.weights import FileAttr, StoredAttr

__all__ = [
    "AP",
    "AbsOp",
    "Accumulation",
    "AddOp",
    "AnchorOp",
    "AndOp",
    "AppendOp",
    "BitwiseOp",
    "BlendOp",
    "CastOp",
    "CheckIndexOp",
    "ChooseOp",
    "Combiner",
    "CompareOp",
    "ComparisonOp",
    "ConcatOp",
    "ConstantOp",
    "ControlOp",
    "ConvOp",
    "ConvertOp",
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
    "ForOp",
    "FusionOp",
    "GatherOp",
    "IfOp",
    "IndexedOp",
    "IotaOp",
    "LaunchOp",
    "LessEqualOp",
    "LessOp",
    "LoadOp",
    "LogOp",
    "LoopOp",
    "MatmulOp",
    "MaxOp",
    "MinOp",
    "MulOp",
    "OrOp",
    "PowOp",
    "PrefetchOp",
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
    "StopOp",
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
    [FileAttr, StoredAttr],
)
