"""The legacy ops that need more than a row."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.pd_op.base import PaddleOp
from apc.frontend.context import MappingContext
from apc.frontend.legacy.renamed import ENDS, STARTS
from apc.frontend.legacy.rows import legacy
from apc.frontend.schema import dtype_name
from apc.frontend.slots import bind_further, given, pass_on
from apc.frontend.source import SourceOp


def binary(kind: type[PaddleOp], context: MappingContext, op: SourceOp) -> SSAValue:
    """The operand of lower rank is placed from `axis` on."""
    x, y = context.input(op, "X"), context.input(op, "Y")
    axis = op.take("axis", -1)
    low, high = sorted((context.rank(x), context.rank(y)))
    trailing = high - low - axis
    if axis == -1 or low == high or trailing == 0:
        return context.emit(kind, x, y)
    if axis < 0 or trailing < 0:
        raise InvalidProgram(f"{op.label}: rank {low} does not fit in rank {high} from axis {axis}")
    new_axes = context.integers([-1] * trailing)
    if context.rank(y) == low:
        return context.emit(kind, x, context.emit(pd_op.UnsqueezeOp, y, new_axes))
    return context.emit(kind, context.emit(pd_op.UnsqueezeOp, x, new_axes), y)


ELEMENTWISE = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "max": "maximum",
    "min": "minimum",
    "pow": "elementwise_pow",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "fmax": "fmax",
    "fmin": "fmin",
    "heaviside": "heaviside",
}
for old, name in ELEMENTWISE.items():
    legacy(f"elementwise_{old}")(partial(binary, pd_op.OPS[name]))
_PREDICATES = """equal not_equal less_than less_equal greater_than greater_equal logical_and
    logical_or logical_xor"""
for name in _PREDICATES.split():
    legacy(name)(partial(binary, pd_op.OPS[name]))


@legacy("pow")
def power(context: MappingContext, op: SourceOp) -> SSAValue:
    x = context.input(op, "X")
    constant = op.take("factor", 1.0)
    factor = context.optional(op, "FactorTensor")
    if factor is None:
        return context.emit(pd_op.PowOp, x, y=constant)
    exponent = context.emit(
        pd_op.FullWithTensorOp, factor, context.integers([]), dtype=context.dtype(x)
    )
    return context.emit(pd_op.ElementwisePowOp, x, exponent)


@legacy("matmul")
def matmul(context: MappingContext, op: SourceOp) -> SSAValue:
    op.expect(head_number=1)
    flags = {f"transpose_{side.lower()}": op.take(f"transpose_{side}", False) for side in "XY"}
    result = context.emit(pd_op.MatmulOp, context.input(op, "X"), context.input(op, "Y"), **flags)
    return context.emit(pd_op.ScaleOp, result, context.number(op.take("alpha", 1.0)))


def logical_reduction(kind: type[PaddleOp], context: MappingContext, op: SourceOp) -> SSAValue:
    op.ignore("in_dtype", "out_dtype")
    axes = op.take("dim", [0])
    if op.take("reduce_all", False):
        axes = []
    return context.emit(kind, context.input(op, "X"), axis=axes, keepdim=op.take("keep_dim", False))


legacy("reduce_all")(partial(logical_reduction, pd_op.AllOp))
legacy("reduce_any")(partial(logical_reduction, pd_op.AnyOp))


def interpolation(method: str, context: MappingContext, op: SourceOp) -> SSAValue:
    """The first version of each op has one scale for all axes, or 0."""
    kind = pd_op.OPS[f"{method}_interp"]
    scale = op.take("scale", [])
    op.expect(interp_method=method)
    attributes = op.take_all(kind.SIGNATURE.defaults)
    attributes["scale"] = [scale] if isinstance(scale, float) else scale
    attributes["data_format"] = op.take("data_layout", "NCHW")
    sizes = [context.optional(op, slot) for slot in ("OutSize", "SizeTensor", "Scale")]
    return context.emit(kind, context.input(op, "X"), *sizes, **attributes)


for name in ("nearest", "linear", "bilinear", "trilinear", "bicubic"):
    legacy(f"{name}_interp", f"{name}_interp_v2")(partial(interpolation, name))


def _fill_value(op: SourceOp) -> float:
    """The text has more digits than the number."""
    text, number = op.take("str_value", ""), op.take("value", 0.0)
    return float(text or number)


@legacy("fill_constant")
def fill_constant(context: MappingContext, op: SourceOp) -> SSAValue:
    dtype = dtype_name(op.take("dtype"))
    number = _fill_value(op)
    value = context.optional(op, "ValueTensor") or context.number(number, dtype)
    shape = given("shape", "ShapeTensor", "ShapeTensorList")(context, op)
    return context.emit(pd_op.FullWithTensorOp, value, shape, dtype=dtype)


@legacy("fill_constant_batch_size_like")
def fill_constant_batch_size_like(context: MappingContext, op: SourceOp) -> SSAValue:
    return context.emit(
        pd_op.FullBatchSizeLikeOp,
        context.input(op, "Input"),
        shape=op.take("shape"),
        dtype=dtype_name(op.take("dtype")),
        value=_fill_value(op),
        **{name: op.take(name, 0) for name in ("input_dim_idx", "output_dim_idx")},
    )


def _values(op: SourceOp) -> list[Any]:
    """Earlier versions have an attribute for each element type."""
    kinds = ("bool", "fp16", "fp32", "fp64", "int32", "int64")
    fields = ("values", *(f"{kind}_values" for kind in kinds))
    return [value for field in fields for value in op.take(field, [])]


@legacy("assign_value")
def assign_value(context: MappingContext, op: SourceOp) -> SSAValue:
    shape = op.take("shape")
    dtype = dtype_name(op.take("dtype"))
    return context.emit(pd_op.AssignValueOp, shape=shape, dtype=dtype, values=_values(op))


@legacy("set_value")
def set_value(context: MappingContext, op: SourceOp) -> SSAValue:
    x = context.input(op, "Input")
    shape = op.take("shape", [])
    numbers = _values(op)
    values = context.optional(op, "ValueTensor") or context.emit(
        pd_op.AssignValueOp, shape=shape, dtype=context.dtype(x), values=numbers
    )
    op.ignore("dtype")
    bounds = [read(context, op) for read in (STARTS, ENDS, given("steps", "StepsTensorList"))]
    axes = {name: op.take(name, []) for name in ("axes", "decrease_axes", "none_axes")}
    return context.emit(pd_op.SetValueWithTensorOp, x, values, *bounds, **axes)


@legacy("strided_slice")
def strided_slice(context: MappingContext, op: SourceOp) -> SSAValue:
    op.ignore("infer_flags")
    readers = STARTS, ENDS, given("strides", "StridesTensor", "StridesTensorList")
    x = context.input(op, "Input")
    bounds = [read(context, op) for read in readers]
    part = context.emit(pd_op.StridedSliceOp, x, *bounds, axes=op.take("axes"))
    if dropped := op.take("decrease_axis", []):
        return context.emit(pd_op.SqueezeOp, part, context.integers(dropped))
    return part


@legacy("flatten", "flatten2")
def flatten_to_matrix(context: MappingContext, op: SourceOp) -> SSAValue:
    """The axes before `axis` become the rows, and either side may have none."""
    x = context.input(op, "X")
    axis = op.take("axis", 1)
    framed = context.emit(pd_op.UnsqueezeOp, x, context.integers([0, -1]))
    columns = context.emit(pd_op.FlattenOp, framed, start_axis=axis + 1, stop_axis=-1)
    return context.emit(pd_op.FlattenOp, columns, start_axis=0, stop_axis=axis)


@legacy("pad2d")
def pad2d(context: MappingContext, op: SourceOp) -> SSAValue:
    """As a pad3d with a depth of 1. Its paddings are top, bottom, left, right, and those of pad3d
    are left, right, top, bottom, front, back."""
    mode = op.take("mode", "constant")
    channels_first = op.take("data_format", "NCHW") == "NCHW"
    depth_axis = context.integers([2 if channels_first else 1])
    paddings = given("paddings", "Paddings")(context, op)
    width_first = context.emit(pd_op.RollOp, paddings, context.integers([2]))
    padded = context.emit(
        pd_op.Pad3dOp,
        context.emit(pd_op.UnsqueezeOp, context.input(op, "X"), depth_axis),
        context.emit(pd_op.PadOp, width_first, context.number(0), paddings=[0, 2]),
        mode="replicate" if mode == "edge" else mode,
        pad_value=op.take("pad_value", 0.0),
        data_format="NCDHW" if channels_first else "NDHWC",
    )
    return context.emit(pd_op.SqueezeOp, padded, depth_axis)


def quantize_dequantize(prefix: str, context: MappingContext, op: SourceOp) -> SSAValue:
    """It also gives the scale that it computed, which few programs read."""
    kind = pd_op.OPS[f"{prefix}_dequantize_abs_max"]
    x = context.input(op, "X")
    attributes = op.take_all(kind.SIGNATURE.defaults)
    for name in context.readers.keys() & op.outputs.get("OutScale", []):
        _, scale = context.emit_all(pd_op.OPS[f"{prefix}_abs_max"], [x], attributes)
        context.bind(name, scale, inplace=True)
    return context.emit(kind, x, **attributes)


for name in ("fake_quantize", "fake_channel_wise_quantize"):
    legacy(f"{name}_dequantize_abs_max")(partial(quantize_dequantize, name))

legacy("moving_average_abs_max_scale")(partial(pass_on, "X", "Out"))
legacy("print")(partial(pass_on, "In", "Out"))


def closeness(kind: type[PaddleOp], context: MappingContext, op: SourceOp) -> SSAValue:
    """The tolerances are text."""
    operands = [context.input(op, "Input"), context.input(op, "Other")]
    for name, default in ("rtol", "1e-5"), ("atol", "1e-8"):
        number = float(op.take(name, default))
        operands.append(context.optional(op, name.title()) or context.number(number, "float64"))
    return context.emit(kind, *operands, equal_nan=op.take("equal_nan", False))


legacy("isclose")(partial(closeness, pd_op.IscloseOp))
legacy("allclose")(partial(closeness, pd_op.AllcloseOp))


@legacy("crop")
def crop(context: MappingContext, op: SourceOp) -> SSAValue:
    x = context.input(op, "X")
    like = context.optional(op, "Y")
    sizes = op.take("shape", [])
    offsets = op.take("offsets", []) or [0] * context.rank(x)
    shape = context.emit(pd_op.ShapeOp, like) if like else context.integers(sizes)
    starts = context.optional(op, "Offsets") or context.integers(offsets)
    return context.emit(pd_op.CropOp, x, shape, starts)


@legacy("fill")
def fill(context: MappingContext, op: SourceOp) -> SSAValue:
    shape = op.take("shape")
    dtype = dtype_name(op.take("dtype"))
    return context.emit(pd_op.AssignValueOp, shape=shape, dtype=dtype, values=op.take("value"))


@legacy("range")
def arange(context: MappingContext, op: SourceOp) -> SSAValue:
    bounds = [context.input(op, slot) for slot in ("Start", "End", "Step")]
    return context.emit(pd_op.ArangeOp, *bounds, dtype=context.dtype(bounds[0]))


@legacy("split")
def split(context: MappingContext, op: SourceOp) -> Sequence[SSAValue]:
    x = context.input(op, "X")
    axis = given("axis", "AxisTensor", default=0)(context, op)
    sections = given("sections", "SectionsTensorList", default=[])(context, op)
    if count := op.take("num", 0):
        return context.emit_all(pd_op.SplitWithNumOp, [x, axis], {"num": count})
    return context.emit_all(pd_op.SplitOp, [x, sections, axis], {})


@legacy("tril_triu")
def triangle(context: MappingContext, op: SourceOp) -> SSAValue:
    kind = pd_op.TrilOp if op.take("lower") else pd_op.TriuOp
    return context.emit(kind, context.input(op, "X"), diagonal=op.take("diagonal", 0))


@legacy("repeat_interleave")
def repeat_interleave(context: MappingContext, op: SourceOp) -> SSAValue:
    op.ignore("output_size")
    x = context.input(op, "X")
    count = op.take("Repeats", 0)
    axis = op.take("dim", 0)
    if counts := context.optional(op, "RepeatsTensor"):
        return context.emit(pd_op.RepeatInterleaveWithTensorIndexOp, x, counts, axis=axis)
    return context.emit(pd_op.RepeatInterleaveOp, x, repeats=count, axis=axis)


@legacy("unique")
def unique(context: MappingContext, op: SourceOp) -> SSAValue:
    """The first version has no `is_sorted`, and gives the values in the order that they occur."""
    if not op.take("is_sorted", False):
        raise Unsupported(f"{op.label}: is_sorted = False is not supported")
    op.ignore("return_index", "return_inverse", "return_counts")
    attributes = {"axis": op.take("axis", []), "dtype": dtype_name(op.take("dtype"))}
    results = context.emit_all(pd_op.UniqueOp, [context.input(op, "X")], attributes)
    return bind_further(context, op, ["Indices", "Index", "Counts"], results)
