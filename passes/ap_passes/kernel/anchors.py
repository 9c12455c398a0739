"""What the schedules of every target read off a fusion's anchors."""

from collections.abc import Sequence
from dataclasses import dataclass

from ap_dialects import ap
from ap_dialects.expr import Expr, Int, product
from ap_dialects.expr.indexing import unflatten
from ap_dialects.tensors import shape_of
from ap_passes.kernel.axes import Loops
from ap_passes.kernel.body import Body


def reductions_in(body: Body) -> list[ap.ReduceOp]:
    return [op for op in body.fusion.anchors if isinstance(op, ap.ReduceOp)]


def split_stores(body: Body, op: ap.ReduceOp) -> tuple[list[ap.StoreOp], list[ap.StoreOp]]:
    """The stores that write once for each reduced row, and those for each of its elements."""
    per_row = [store for store in body.stores if shape_of(store.value) == op.shape]
    return per_row, [store for store in body.stores if store not in per_row]


def second_matmul(body: Body) -> ap.MatmulOp | None:
    """The matmul that ends an attention, which is a matmul, reductions and another matmul."""
    *earlier, last = body.fusion.anchors
    return last if earlier and isinstance(last, ap.MatmulOp) else None


def matmul_loops(body: Body, op: ap.MatmulOp) -> tuple[Loops, Loops]:
    """The batch, each step of which has a right operand of its own, and the rows that share it."""
    batch_rank = len(shape_of(op.rhs)) - 2
    row_axes = range(batch_rank, len(op.shape) - 1)
    accesses = body.accesses([op.lhs, *body.fusion.yielded])
    return Loops.separate(op.shape, range(batch_rank)), Loops.over(op.shape, row_axes, accesses)


def window_positions(
    slides: Sequence[ap.Slide], outputs: Sequence[Expr], taps: Sequence[Expr]
) -> list[Expr]:
    """Along each axis, the input that a tap of an output's window reads."""
    axes = zip(slides, outputs, taps, strict=True)
    return [slide.position(output, tap) for slide, output, tap in axes]


@dataclass(frozen=True)
class Im2col:
    """A convolution as a matmul for each group. A row is an output pixel, a column is an output
    channel, and a step in depth is one input channel at one tap."""

    window: tuple[int, ...]
    channels: int
    """The inputs of a group."""
    columns: Expr
    pixels: Loops

    @staticmethod
    def of(op: ap.ConvOp) -> "Im2col":
        *window, inputs, outputs = shape_of(op.filter)
        pixels = Loops.separate(op.shape, range(len(op.shape) - 1))
        return Im2col(tuple(map(int, window)), int(inputs), outputs // op.groups, pixels)

    @property
    def depth(self) -> Expr:
        return product(self.window) * self.channels

    def taps_and_channel(self, depth: Expr) -> Sequence[Expr]:
        return unflatten(depth, [*self.window, self.channels])

    def filter_index(self, group: Int, column: Expr, depth: Expr) -> list[Expr]:
        return [*self.taps_and_channel(depth), group * self.columns + column]
