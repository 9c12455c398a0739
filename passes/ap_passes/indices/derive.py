"""Turns the views in a fusion into index programs on its loads and stores.

Afterwards every op computes at the coordinates of the loop nest that needs it: those of an
anchor's operand, or those of the last anchor for the results.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, total
from ap_dialects.index_translation import write_program
from ap_dialects.indexing import (
    Index,
    Shape,
    at,
    compose,
    coordinates,
    identity,
    offset_of,
    ranges_of,
    replaced,
)
from ap_dialects.program import origin
from ap_dialects.shape import DimsAttr
from ap_dialects.tensors import dtype_of, shape_of, tensor_type
from ap_passes.indices.frames import Frames
from ap_passes.rewriting import rewrite


class _Derivation:
    def __init__(self, fusion: ap.FusionOp) -> None:
        old = fusion.body.block
        self.block = Block(arg_types=old.arg_types)
        self.in_memory: dict[SSAValue, SSAValue] = dict(zip(old.args, self.block.args, strict=True))
        self.computed: dict[tuple[SSAValue, Index, Shape], SSAValue] = {}
        self.programs: dict[tuple[Expr, Shape], SSAValue] = {}
        self.frames = _frames_of(fusion)

        for anchor in fusion.anchors:
            operands = [
                self.element(v, identity(shape_of(v)), shape_of(v)) for v in anchor.operands
            ]
            self.in_memory[anchor.result] = self.add(anchor.rebuilt(operands, anchor.shape))
        self.block.add_op(ap.YieldOp([self.store(value, fusion) for value in fusion.yielded]))

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def program(self, value: Expr, space: Shape) -> SSAValue:
        if (value, space) not in self.programs:
            self.programs[value, space] = self.add(write_program(value, space))
        return self.programs[value, space]

    def store(self, value: SSAValue, fusion: ap.FusionOp) -> SSAValue:
        shape = shape_of(value)
        space, index = shape, identity(shape)
        if self.frames is not None:
            space, index, _ = self.frames.frames.get(value, (shape, None, False))
        if index is None:
            raise Unsupported(
                f"{origin(fusion)}: a result does not follow from the fusion's anchor"
            )
        computed = self.element(value, index, space)
        return self.add(
            ap.StoreOp(self.program(offset_of(index, shape, space), space), computed, shape)
        )

    def element(self, value: SSAValue, index: Index, space: Shape) -> SSAValue:
        """The tensor of shape `space` whose elements are those of `value` at `index`."""
        key = value, index, space
        if key not in self.computed:
            self.computed[key] = self._element(value, index, space)
        return self.computed[key]

    def _element(self, value: SSAValue, index: Index, space: Shape) -> SSAValue:
        op, shape = value.owner, shape_of(value)
        if 0 in shape:
            return self.add(ap.SplatOp(0, space, dtype_of(value)))
        if value in self.in_memory:
            if isinstance(op, ap.AnchorOp) and (shape, index) == (space, identity(space)):
                return self.in_memory[value]
            program = self.program(offset_of(index, shape, space), space)
            return self.add(ap.LoadOp(program, self.in_memory[value], space))
        match op:
            case ap.ViewOp():
                return self.element(op.source, self._source_index(op, index, space), space)
            case ap.IotaOp():
                return self.add(ap.IotaOp(at(op.element, index), space))
            case ap.ElementwiseOp() | ap.SplatOp():
                return self.add(
                    op.rebuilt([self.element(v, index, space) for v in op.operands], space)
                )
            case ap.ConcatOp():
                return self._choose(list(op.parts), op.axis, index, space)
            case ap.GatherOp():
                return self._gather(op, index, space)
            case _:
                raise Unsupported(f"{getattr(op, 'name', 'a value')} cannot be inside a fusion")

    def _source_index(self, view: ap.ViewOp, index: Index, space: Shape) -> Index:
        """A view that was followed from the anchor leads exactly back to where it came from."""
        frames = self.frames.frames if self.frames else {}
        if frames.get(view.result) == (space, index, False):
            return frames[view.source].element or ()
        return compose(view.index, index, space)

    def _choose(self, parts: Sequence[SSAValue], axis: int, index: Index, space: Shape) -> SSAValue:
        if len(parts) == 1:
            return self.element(parts[0], index, space)
        low, high = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        beyond, ranges = index[axis] - total(shape_of(part)[axis] for part in low), ranges_of(space)
        if ranges.proves(beyond, -1):
            return self._choose(low, axis, index, space)
        above = self._choose(high, axis, replaced(index, axis, beyond), space)
        if ranges.proves(0, beyond):
            return above
        below = self._choose(low, axis, index, space)
        return self.add(ap.ChooseOp(self.program(beyond, space), below, above))

    def _gather(self, op: ap.GatherOp, index: Index, space: Shape) -> SSAValue:
        end, limit = op.axis + len(shape_of(op.positions)), shape_of(op.source)[op.axis]
        positions = self.element(op.positions, index[op.axis : end], space)
        source, wider = op.source, (*space, limit)
        index = (*index[: op.axis], coordinates(len(wider))[-1], *index[end:])
        while isinstance(view := source.owner, ap.ViewOp):
            source, index = view.source, compose(view.index, index, wider)
        program = self.program(offset_of(index, shape_of(source), wider), wider)
        load = ap.LoadOp.create(
            operands=[program, self.in_memory[source], positions],
            result_types=[tensor_type(space, op.dtype)],
            properties={"limit": DimsAttr((limit,))},
            location=op.location,
        )
        return self.add(load)


def _frames_of(fusion: ap.FusionOp) -> Frames | None:
    """The results follow the last product or window, or else the first reduction."""
    if not (anchors := fusion.anchors):
        return None
    anchor = next((a for a in reversed(anchors) if not isinstance(a, ap.ReduceOp)), anchors[0])
    frames, op = Frames.after(anchor), anchor.next_op
    while op is not None:
        frames.follow(op)
        op = op.next_op
    return frames


class DeriveIndices(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.FusionOp, rewriter: PatternRewriter) -> None:
        if not all(isinstance(value.owner, ap.StoreOp) for value in op.yielded):
            derived = ap.FusionOp(op.inputs, Region(_Derivation(op).block))
            derived.location, derived.properties = op.location, op.properties
            rewriter.replace(op, derived)


@dataclass(frozen=True)
class DeriveIndicesPass(ModulePass):
    """Replace the views, concats and gathers in each fusion by loads and stores that are
    addressed by index programs."""

    name = "ap-derive-indices"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [DeriveIndices()], once=True)
