"""Global average pooling, [n, c, h, w] to [n, c, 1, 1], from Paddle's file to a vector kernel."""

from xdsl.ir import Dialect, SSAValue

from ap_dialects.expr import Expr
from ap_dialects.pd_op.base import PaddleOp, declare
from ap_dialects.tensors import dtype_of, shape_of
from ap_passes.cpu.kernel import Site, schedules
from ap_passes.decompose import Tensor, decomposes
from ap_passes.drr import Ops, Rule, Values, register
from ap_passes.fuse.policies import Epilogue
from ap_passes.kernel.values import Value
from apc.frontend.context import MappingContext
from apc.frontend.mappers import maps
from apc.frontend.source import SourceOp

PoolOp = declare("gap.pool", "x")
Gap = Dialect("gap", [PoolOp])


@maps("gap")
def map_gap(context: MappingContext, op: SourceOp) -> SSAValue:
    op.ignore("test_attr1", "test_attr2")  # an attribute that no one takes is an error
    return context.emit(PoolOp, context.input(op, "X"))


@decomposes(PoolOp)
def gap(x: Tensor) -> Tensor:
    """The op's meaning, which also gives its shape, and serves the interpreter."""
    return x.mean([2, 3])


@decomposes(PoolOp, target="cpu")
def keep_whole(x: Tensor) -> None:
    """Declining leaves the op for the kernel below."""


@register
class GapFusion(Rule):
    """Each element of the operand is read once, so arithmetic in front can join as well."""

    def source(self, o: Ops, t: Values) -> None:
        t.x = o.prologue.optional_packed(*t.inputs)
        t.means = o.pool.native(PoolOp, t.x)
        t.results = o.epilogue.optional_packed(t.means, *t.extras, downstream=Epilogue)


@schedules(PoolOp)
def gap_kernel(site: Site, op: PaddleOp) -> None:
    """An image to an item, and channels in the lanes, which is how convolutions write them."""
    [x], [means], body = op.operands, op.results, site.body
    (images, channels, height, width), dtype = shape_of(x), dtype_of(x)
    with site.launch("gap", images, cost=channels * height * width) as k:
        for image in k.items():
            for channel, lanes in k.sweep(channels, dtype):

                def add_row(row: Expr, sums: list[Value]) -> list[Value]:
                    def add_pixel(column: Expr, sums: list[Value]) -> list[Value]:
                        return [sums[0] + body.at(lanes, [image, channel, row, column]).read(x)]

                    return k.fold(width, sums, add_pixel)

                [total] = k.fold(height, [k.constant(0, dtype).spread(lanes.width)], add_row)
                mean = total / k.integer(height * width).cast(dtype)
                body.at(lanes, [image, channel, 0, 0], {means: mean}).store()
