"""Turns the views in a fusion into index programs on its loads and stores.

Afterwards every op computes at the coordinates of the loop nest that needs it: those of an
anchor's operand, or those of the last anchor for the results.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, expr
from ap_dialects.expr.indexing import (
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
from ap_dialects.index.translation import Access, write_program, write_steps
from ap_dialects.shape import DimsAttr
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.anchor import Anchor
from ap_dialects.support.locations import origin
from ap_dialects.tensors import dtype_of, shape_of, tensor_type
from ap_passes.indices.frames import Frame, Frames
from ap_passes.support.rewriting import rewrite

_Shorten: TypeAlias = Callable[[Expr], Expr]


class _Place(NamedTuple):
    """Which element of a value each point of a loop nest needs."""

    space: Shape
    element: Index
    maps: tuple[Index, ...]
    """The steps that `element` is the composition of."""

    @staticmethod
    def at(space: Shape, index: Index) -> "_Place":
        return _Place(space, index, (index,))

    def through(self, step: Index) -> "_Place":
        return _Place(self.space, compose(step, self.element, self.space), (*self.maps, step))

    def shifted(self, axis: int, start: Expr) -> "_Place":
        """In a part of a concat that starts there."""
        own = coordinates(len(self.element))
        moved, step = (replaced(i, axis, i[axis] - start) for i in (self.element, own))
        return _Place(self.space, moved, (*self.maps, step))

    def along(self, axes: slice) -> "_Place":
        step = coordinates(len(self.element))[axes]
        return _Place(self.space, self.element[axes], (*self.maps, step))


class _Part(NamedTuple):
    """Of a concat."""

    value: SSAValue
    start: Expr


class _Derivation:
    def __init__(self, fusion: ap.FusionOp, stepwise: bool, shorten: _Shorten) -> None:
        old = fusion.body.block
        self.shorten = shorten
        self.stepwise = stepwise
        self.block = Block(arg_types=old.arg_types)
        self.in_memory: dict[SSAValue, SSAValue] = dict(zip(old.args, self.block.args, strict=True))
        self.computed: dict[tuple[SSAValue, Index, Shape], SSAValue] = {}
        self.programs: dict[tuple[Expr, Shape], SSAValue] = {}
        self.frames = _frames_of(fusion)

        for anchor in fusion.anchors:
            operands = {
                v: self.element(v, _Place.at(shape_of(v), identity(shape_of(v))))
                for v in anchor.operands
            }
            self.in_memory[anchor.results[0]] = self.add(anchor.clone_without_regions(operands))
        self.block.add_op(ap.YieldOp([self.store(value, fusion) for value in fusion.yielded]))

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def program(self, place: _Place, source: Shape | None) -> SSAValue:
        """The offset of a place in a tensor of shape `source`, or else its one coordinate."""
        space, index, maps = place
        value = index[0] if source is None else offset_of(index, source, space)
        if (value, space) not in self.programs:
            if self.stepwise:
                program = write_steps(Access(maps, source), len(space))
            else:
                program = write_program(value, space)
            self.programs[value, space] = self.add(program)
        return self.programs[value, space]

    def store(self, value: SSAValue, fusion: ap.FusionOp) -> SSAValue:
        shape = shape_of(value)
        if self.frames is None:
            space = shape
            index = identity(shape)
        else:
            space, index, _ = self.frames.frames.get(value, Frame(shape, None, aligned=False))
        if index is None:
            raise Unsupported(
                f"{origin(fusion)}: a result does not follow from the fusion's anchor"
            )
        place = _Place.at(space, index)
        computed = self.element(value, place)
        return self.add(ap.StoreOp(self.program(place, shape), computed, shape))

    def element(self, value: SSAValue, place: _Place) -> SSAValue:
        """The tensor over the loop nest whose elements are those of `value` at the place."""
        key = value, place.element, place.space
        if key not in self.computed:
            self.computed[key] = self._element(value, place)
        return self.computed[key]

    def _element(self, value: SSAValue, place: _Place) -> SSAValue:
        op = value.owner
        shape = shape_of(value)
        space, index, _ = place
        if 0 in shape:
            return self.add(ap.SplatOp(0, space, dtype_of(value)))
        if value in self.in_memory:
            if isinstance(op, Anchor) and (shape, index) == (space, identity(space)):
                return self.in_memory[value]
            return self.add(ap.LoadOp(self.program(place, shape), self.in_memory[value], space))
        match op:
            case ap.ViewOp():
                return self.element(op.source, self._behind(op, place))
            case ap.IotaOp():
                return self.add(ap.IotaOp(at(op.element, index), space))
            case ap.ElementwiseOp() | ap.SplatOp():
                return self.add(op.rebuilt([self.element(v, place) for v in op.operands], space))
            case ap.ConcatOp():
                return self._choose(self._parts(op), op.axis, place)
            case ap.GatherOp():
                return self._gather(op, place)
            case _:
                raise Unsupported(f"{getattr(op, 'name', 'a value')} cannot be inside a fusion")

    def _behind(self, view: ap.ViewOp, place: _Place) -> _Place:
        """A view that was followed from the anchor leads exactly back to where it came from."""
        frames = self.frames.frames if self.frames else {}
        if frames.get(view.result) == Frame(place.space, place.element, aligned=False):
            return _Place.at(place.space, frames[view.source].element or ())
        return place.through(view.index)

    def _parts(self, concat: ap.ConcatOp) -> list[_Part]:
        parts: list[_Part] = []
        start = expr(0)
        for value in concat.parts:
            parts.append(_Part(value, self.shorten(start)))
            start = parts[-1].start + shape_of(value)[concat.axis]
        return parts

    def _choose(self, parts: Sequence[_Part], axis: int, place: _Place) -> SSAValue:
        if len(parts) == 1:
            return self.element(parts[0].value, place.shifted(axis, parts[0].start))
        low, high = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        beyond = place.shifted(axis, high[0].start).along(slice(axis, axis + 1))
        ranges = ranges_of(place.space)
        if ranges.proves(beyond.element[0], -1):
            return self._choose(low, axis, place)
        above = self._choose(high, axis, place)
        if ranges.proves(0, beyond.element[0]):
            return above
        below = self._choose(low, axis, place)
        return self.add(ap.ChooseOp(self.program(beyond, None), below, above))

    def _gather(self, op: ap.GatherOp, place: _Place) -> SSAValue:
        end = op.axis + len(shape_of(op.positions))
        limit = shape_of(op.source)[op.axis]
        positions = self.element(op.positions, place.along(slice(op.axis, end)))
        source = op.source
        space, index, _ = place
        position = coordinates(len(space) + 1)[-1]
        place = _Place.at((*space, limit), (*index[: op.axis], position, *index[end:]))
        while isinstance(source.owner, ap.ViewOp):
            place = place.through(source.owner.index)
            source = source.owner.source
        load = ap.LoadOp.create(
            operands=[self.program(place, shape_of(source)), self.in_memory[source], positions],
            result_types=[tensor_type(space, op.dtype)],
            properties={"limit": DimsAttr((limit,))},
            location=op.location,
        )
        return self.add(load)


def _frames_of(fusion: ap.FusionOp) -> Frames | None:
    """The results follow the last matmul, convolution or window, or else the first reduction."""
    anchors = fusion.anchors
    if not anchors:
        return None
    anchor = next((a for a in reversed(anchors) if not isinstance(a, ap.ReduceOp)), anchors[0])
    frames = Frames.after(anchor)
    op = anchor.next_op
    while op is not None:
        frames.follow(op)
        op = op.next_op
    return frames


def derived(fusion: ap.FusionOp, stepwise: bool = False, shorten: _Shorten = expr) -> ap.FusionOp:
    """`shorten` may give a symbol for where a part of a long concat starts."""
    result = ap.FusionOp(fusion.inputs, Region(_Derivation(fusion, stepwise, shorten).block))
    result.location = fusion.location
    result.properties = fusion.properties
    return result


@dataclass
class DeriveIndices(RewritePattern):
    shapes: ShapeManager
    stepwise: bool = False

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.FusionOp, rewriter: PatternRewriter) -> None:
        if not op.is_indexed:
            rewriter.replace(op, derived(op, self.stepwise, self.shapes.shorten))


@dataclass(frozen=True)
class DeriveIndicesPass(ModulePass):
    """Replace the views, concats and gathers in each fusion by loads and stores that are
    addressed by index programs."""

    name = "ap-derive-indices"
    stepwise: bool = False
    """Stop at one `index.map` for each view, for the four `ap-*-indices` steps to take on."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        shapes = ShapeManager.load(op)
        defined = len(shapes.definitions)
        rewrite(op, [DeriveIndices(shapes, self.stepwise)], once=True)
        if len(shapes.definitions) > defined:
            shapes.save(op)
