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
from ap_dialects.ap.data import ConcatOp, ConstantOp, GatherOp, IotaOp, SplatOp, ViewOp
from ap_dialects.ap.elementwise import (
    AbsOp,
    AddOp,
    AndOp,
    BitwiseOp,
    CastOp,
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
from ap_dialects.ap.kernel import BlendOp, CompareOp, ConvertOp, LaunchOp, PrefetchOp
from ap_dialects.ap.sequential import Accumulation, ScanOp, ScatterOp, SortOp, Update
from ap_dialects.weights import FileAttr, StoredAttr

__all__ = [
    "AP",
    "AbsOp",
    "Accumulation",
    "AddOp",
    "AnchorOp",
    "AndOp",
    "BitwiseOp",
    "BlendOp",
    "CastOp",
    "ChooseOp",
    "Combiner",
    "CompareOp",
    "ComparisonOp",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "ConvertOp",
    "CosOp",
    "DivOp",
    "ElementwiseOp",
    "EqualOp",
    "ErfOp",
    "ExpOp",
    "FloatFunctionOp",
    "FloorDivOp",
    "FloorOp",
    "FusionOp",
    "GatherOp",
    "IndexedOp",
    "IotaOp",
    "LaunchOp",
    "LessEqualOp",
    "LessOp",
    "LoadOp",
    "LogOp",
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
    "SelectOp",
    "SinOp",
    "Slide",
    "SlidingOp",
    "SortOp",
    "SplatOp",
    "SqrtOp",
    "StoreOp",
    "SubOp",
    "TanhOp",
    "Update",
    "ViewOp",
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
