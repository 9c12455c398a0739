"""Legacy ops as `pd_op` ops. Most are one row of renamings."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.pd_op.base import Argument, PaddleOp
from apc.frontend.context import MappingContext
from apc.frontend.mappers import maps
from apc.frontend.schema import dtype_name
from apc.frontend.source import SourceOp

Reader: TypeAlias = Callable[[MappingContext, SourceOp], Argument]

# Legacy programs reuse variable names freely.
legacy = partial(maps, inplace=True)


def given(attribute: str, *slots: str, default: Any = None) -> Reader:
    """An operand that is the first filled slot, or else was an attribute."""

    def read(context: MappingContext, op: SourceOp) -> SSAValue:
        tensors = [value for slot in (*slots, attribute) if (value := context.optional(op, slot))]
        if tensors:
            op.ignore(attribute)
            return tensors[0]
        value = op.take(attribute, default)
        if isinstance(value, float):
            return context.number(value)
        return context.integers([value] if isinstance(value, int) else value)

    return read


def row(
    types: str,
    kind: type[PaddleOp],
    *operands: str | Reader,
    output: str = "Out",
    ignore: str = "",
    expect: dict[str, Any] | None = None,
    **renamed: str,
) -> None:
    """`operands` are slots, "X" if none is given. An attribute keeps its name unless `renamed`."""

    def mapper(context: MappingContext, op: SourceOp) -> Sequence[SSAValue]:
        arguments: list[Argument] = []
        for source, operand in zip(operands or ["X"], kind.SIGNATURE.operands, strict=True):
            read = {"*": context.inputs, "?": context.optional}.get(operand[-1], context.input)
            arguments.append(read(op, source) if isinstance(source, str) else source(context, op))
        op.ignore(*ignore.split())
        op.expect(**expect or {})
        names = {name: renamed.get(name, name) for name in kind.SIGNATURE.defaults}
        attributes = {new: op.take(old) for new, old in names.items() if old in op.attributes}
        if "dtype" in attributes:
            code = attributes["dtype"]
            attributes["dtype"] = dtype_name(code) if code >= 0 else ""
        return context.emit_all(kind, arguments, attributes)

    legacy(*types.split(), output=output)(mapper)


for name in """abs assign ceil cos elu erf exp floor gelu log log_softmax logical_not pow reciprocal
        relu rsqrt sigmoid silu sin sqrt square tanh flip""".split():
    row(name, pd_op.OPS[name], y="factor")


row("relu6", pd_op.Relu6Op, expect={"threshold": 6})
row("brelu", pd_op.HardtanhOp)
row("leaky_relu", pd_op.LeakyReluOp, negative_slope="alpha")
row("prelu", pd_op.PreluOp, "X", "Alpha")
row("swish", pd_op.SwishOp, expect={"beta": 1})
row("hard_sigmoid", pd_op.HardsigmoidOp)
row("hard_swish", pd_op.HardswishOp, expect={"offset": 3, "scale": 6, "threshold": 6})
row("softmax", pd_op.SoftmaxOp, ignore="data_format")
row("scale", pd_op.ScaleOp, "X", given("scale", "ScaleTensor", default=1.0))
row("clip", pd_op.ClipOp, "X", given("min", "Min"), given("max", "Max"))
row("cast", pd_op.CastOp, dtype="out_dtype", ignore="in_dtype")
row("sum", pd_op.AddNOp)
row("where", pd_op.WhereOp, "Condition", "X", "Y")
row(
    "dropout",
    pd_op.DropoutOp,
    "X",
    "Seed",
    given("dropout_prob", default=0.5),
    mode="dropout_implementation",
    ignore="seed fix_seed",
)
row("matmul_v2", pd_op.MatmulOp, "X", "Y", transpose_x="trans_x", transpose_y="trans_y")
row("bmm", pd_op.BmmOp, "X", "Y")
row("conv2d", pd_op.Conv2dOp, "Input", "Filter", output="Output")
row("depthwise_conv2d", pd_op.DepthwiseConv2dOp, "Input", "Filter", output="Output")
row(
    "conv2d_transpose depthwise_conv2d_transpose",
    pd_op.Conv2dTransposeOp,
    "Input",
    "Filter",
    given("output_size", default=[]),
    output="Output",
)
row("pool2d", pd_op.Pool2dOp, "X", given("ksize"))
row(
    "batch_norm",
    pd_op.BatchNormOp,
    "X",
    "Mean",
    "Variance",
    "Scale",
    "Bias",
    output="Y",
    data_format="data_layout",
    ignore="momentum MomentumTensor use_global_stats",
    expect={"trainable_statistics": False},
)
row("layer_norm", pd_op.LayerNormOp, "X", "Scale", "Bias", output="Y")
row("group_norm", pd_op.GroupNormOp, "X", "Scale", "Bias", output="Y", data_format="data_layout")
row("instance_norm", pd_op.InstanceNormOp, "X", "Scale", "Bias", output="Y", ignore="momentum")
for name in ("nearest_interp", "bilinear_interp"):
    row(
        f"{name}_v2",
        pd_op.OPS[name],
        "X",
        "OutSize",
        "SizeTensor",
        "Scale",
        data_format="data_layout",
        ignore="out_d interp_method",
    )
row("shape", pd_op.ShapeOp, "Input")
row("reshape2", pd_op.ReshapeOp, "X", given("shape", "ShapeTensor", "Shape"))
row("flatten_contiguous_range", pd_op.FlattenOp)
row("squeeze2", pd_op.SqueezeOp, "X", given("axes", default=[]))
row("unsqueeze2", pd_op.UnsqueezeOp, "X", given("axes", "AxesTensorList", "AxesTensor"))
row("transpose2", pd_op.TransposeOp, perm="axis", ignore="data_format")
row("expand_v2", pd_op.ExpandOp, "X", given("shape", "Shape", "expand_shapes_tensor"))
row("tile", pd_op.TileOp, "X", given("repeat_times", "RepeatTimes", "repeat_times_tensor"))
row(
    "slice",
    pd_op.SliceOp,
    "Input",
    given("starts", "StartsTensor", "StartsTensorList"),
    given("ends", "EndsTensor", "EndsTensorList"),
    ignore="infer_flags",
)
row("concat", pd_op.ConcatOp, "X", given("axis", "AxisTensor", default=0))
row("stack", pd_op.StackOp, output="Y")
row("fill_any_like", pd_op.FullLikeOp, "X", given("value", default=0.0))
row(
    "lookup_table_v2",
    pd_op.EmbeddingOp,
    "Ids",
    "W",
    ignore="is_sparse is_distributed remote_prefetch trainer_id slot height_sections epmap "
    "table_names",
)


def _reduced_axes(context: MappingContext, op: SourceOp) -> Argument:
    axes = given("dim", default=[0])(context, op)
    return context.integers([]) if op.take("reduce_all", False) else axes


row(
    "reduce_sum",
    pd_op.SumOp,
    "X",
    _reduced_axes,
    keepdim="keep_dim",
    dtype="out_dtype",
    ignore="in_dtype",
)
for name in ("mean", "max", "min"):
    row(
        f"reduce_{name}",
        pd_op.OPS[name],
        "X",
        _reduced_axes,
        keepdim="keep_dim",
        ignore="in_dtype",
        expect={"out_dtype": -1},
    )


def binary(kind: type[PaddleOp], context: MappingContext, op: SourceOp) -> SSAValue:
    """The operand of lower rank is placed from `axis` on."""
    operands, axis = [context.input(op, "X"), context.input(op, "Y")], op.take("axis", -1)
    low, high = sorted(map(context.rank, operands))
    if axis != -1 and low < high and (trailing := high - low - axis) != 0:
        if axis < 0 or trailing < 0:
            raise InvalidProgram(
                f"{op.label}: rank {low} does not fit in rank {high} from axis {axis}"
            )
        lower = int(context.rank(operands[1]) == low)
        operands[lower] = context.emit(
            pd_op.UnsqueezeOp, operands[lower], context.integers([-1] * trailing)
        )
    return context.emit(kind, *operands)


_ELEMENTWISE = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "max": "maximum",
    "min": "minimum",
    "pow": "elementwise_pow",
    "floordiv": "floor_divide",
}
for old, name in _ELEMENTWISE.items():
    legacy(f"elementwise_{old}")(partial(binary, pd_op.OPS[name]))
for name in (
    "equal not_equal less_than less_equal greater_than greater_equal logical_and logical_or".split()
):
    legacy(name)(partial(binary, pd_op.OPS[name]))


@legacy("matmul")
def matmul(context: MappingContext, op: SourceOp) -> SSAValue:
    op.expect(head_number=1)
    flags = {f"transpose_{side.lower()}": op.take(f"transpose_{side}", False) for side in "XY"}
    product = context.emit(pd_op.MatmulOp, context.input(op, "X"), context.input(op, "Y"), **flags)
    return context.emit(pd_op.ScaleOp, product, context.number(op.take("alpha", 1.0)))


@legacy("fill_constant")
def fill_constant(context: MappingContext, op: SourceOp) -> SSAValue:
    dtype, text, number = (
        dtype_name(op.take("dtype")),
        op.take("str_value", ""),
        op.take("value", 0.0),
    )
    value = context.optional(op, "ValueTensor") or context.number(float(text or number), dtype)
    shape = given("shape", "ShapeTensor", "ShapeTensorList")(context, op)
    return context.emit(pd_op.FullWithTensorOp, value, shape, dtype=dtype)


@legacy("assign_value")
def assign_value(context: MappingContext, op: SourceOp) -> SSAValue:
    fields = ("values", *(f"{kind}_values" for kind in ("bool", "fp32", "fp64", "int32", "int64")))
    values = [value for field in fields for value in op.take(field, [])]
    shape, dtype = op.take("shape"), dtype_name(op.take("dtype"))
    return context.emit(pd_op.AssignValueOp, shape=shape, dtype=dtype, values=values)


@legacy("range")
def arange(context: MappingContext, op: SourceOp) -> SSAValue:
    bounds = [context.input(op, slot) for slot in ("Start", "End", "Step")]
    return context.emit(pd_op.ArangeOp, *bounds, dtype=context.dtype(bounds[0]))


@legacy("split")
def split(context: MappingContext, op: SourceOp) -> Sequence[SSAValue]:
    x, axis = context.input(op, "X"), given("axis", "AxisTensor", default=0)(context, op)
    sections = given("sections", "SectionsTensorList", default=[])(context, op)
    if count := op.take("num", 0):
        return context.emit_all(pd_op.SplitWithNumOp, [x, axis], {"num": count})
    return context.emit_all(pd_op.SplitOp, [x, sections, axis], {})


@legacy("tril_triu")
def triangle(context: MappingContext, op: SourceOp) -> SSAValue:
    kind = pd_op.TrilOp if op.take("lower") else pd_op.TriuOp
    return context.emit(kind, context.input(op, "X"), diagonal=op.take("diagonal", 0))
