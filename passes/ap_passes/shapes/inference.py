"""The types of Paddle's ops, inferred by tracing their general decompositions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ap_dialects import ap, pd_op
from ap_dialects.ap.control import block_of
from ap_dialects.errors import InvalidProgram, blamed_on
from ap_dialects.expr import Expr, expr
from ap_dialects.pd_op.base import Argument, PaddleOp
from ap_dialects.program import main_of, update_type
from ap_dialects.shape import bound_symbols, conditions_of
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.shape_manager.binding import sizes_of
from ap_dialects.shape_manager.resizing import retype
from ap_dialects.support.locations import blamed_on_line, location_of, origin
from ap_dialects.tensors import dtype_of, tensor_type
from ap_passes.decompose.decomposer import as_constant
from ap_passes.decompose.registry import trace
from ap_passes.shapes.input_dims import apply_dims
from ap_passes.shapes.ties import ShapeOp, fold_tie, given_symbols, tie_to_type
from ap_passes.tracing.contents import Contents, unknown_value
from ap_passes.tracing.tensor import Tracer


class Inference:
    """Traces ops beside the program. Each value has a stand-in that is made of primitives, from
    which a later op can learn the contents of a shape tensor."""

    def __init__(self, shapes: ShapeManager, outer: "Inference | None" = None) -> None:
        self.shapes = shapes
        self._outer = outer
        self._block: Block | None = None
        self._contents = Contents()
        self._stand_ins: dict[SSAValue, SSAValue] = {}

    def infer(
        self,
        op: type[PaddleOp],
        arguments: Sequence[Argument],
        settings: Mapping[str, Any],
        location: LocationAttr,
        symbols: list[Expr] | None = None,
    ) -> list[SSAValue] | None:
        """Stand-ins for the results, to `adopt` once they exist; None if the op has no rule.
        `symbols` is the tracer's `data_dependent`."""
        stand_ins: list[Argument] = [
            list(map(self._stand_in, a)) if isinstance(a, list) else a and self._stand_in(a)
            for a in arguments
        ]
        tracer = Tracer(
            self.shapes,
            self._contents,
            location,
            lambda op: None,
            [] if symbols is None else symbols,
        )
        return trace(tracer, op, stand_ins, settings, types_only=True)

    def adopt(self, results: Sequence[SSAValue], stand_ins: Sequence[SSAValue]) -> None:
        self._stand_ins.update(zip(results, stand_ins, strict=True))

    def within(self, block: Block) -> "Inference":
        """For a block that may not run."""
        inner = Inference(self.shapes.within(block), self)
        inner._block = block
        op = block.parent_op()
        if isinstance(op, ap.ControlOp):
            for argument, value in op.captures(block):
                inner._capture(argument, value)
        return inner

    def elements(self, value: SSAValue) -> list[Any] | None:
        """Numbers or expressions, if constants and shapes decide them."""
        contents = self._contents.use(self._stand_in(value), self.shapes, "a branch or a loop")
        return None if contents is None else contents.ravel().tolist()

    def _capture(self, value: SSAValue, outside: SSAValue) -> None:
        assert self._outer is not None
        own = self._stand_ins[value] = unknown_value(value.type)
        self._contents.inherit(own, self._outer._contents, self._outer._stand_in(outside))

    def _stand_in(self, value: SSAValue) -> SSAValue:
        if value not in self._stand_ins:
            if self._outer is not None and block_of(value) is not self._block:
                self._capture(value, value)
            elif isinstance(value.owner, pd_op.ParameterOp):
                self._stand_ins[value] = as_constant(value.owner).result
            elif isinstance(value.owner, ap.Primitive) and not value.owner.operands:
                self._stand_ins[value] = value.owner.clone().result
            else:
                self._stand_ins[value] = unknown_value(value.type)
        return self._stand_ins[value]


def _infer_block(block: Block, main: FuncOp, inference: Inference) -> bool:
    """Returns whether anything was learnt, which may change the types of earlier ops."""
    shapes = inference.shapes
    revision = shapes.revision
    is_changed = False
    op = block.first_op
    while op is not None:
        following = op.next_op
        if isinstance(op, PaddleOp):
            with blamed_on_line(op):
                _infer_op(op, main, inference)
        elif isinstance(op, ShapeOp):
            fold_tie(op, main, shapes)
        elif isinstance(op, ap.IfOp) and (known := inference.elements(op.operands[0])):
            then, otherwise = op.blocks
            following = _inline(op, then if known[0] else otherwise, shapes)
            is_changed = True
        elif isinstance(op, ap.WhileOp) and inference.elements(op.operands[0]) == [False]:
            _settle(op, op.trips, expr(0), shapes)
            _replace_results(op, op.inputs[: op.carried], shapes)
            is_changed = True
        elif isinstance(op, ap.ControlOp):
            for inner in op.blocks:
                for argument, value in list(op.captures(inner)):
                    retype(argument, value.type)
                scope = inference.within(inner)
                is_changed |= _infer_block(inner, main, scope)
                scope.shapes.save_within(inner)
        op = following
    return is_changed or shapes.revision != revision


def _infer_op(op: PaddleOp, main: FuncOp, inference: Inference) -> None:
    symbols = op.found
    results = inference.infer(type(op), op.arguments, op.settings, location_of(op), symbols)
    if results is not None:
        if len(results) != len(op.results):
            raise InvalidProgram(f"{origin(op)} has {len(results)} results, not {len(op.results)}")
        op.found = symbols
        pairs = list(zip(op.results, results, strict=True))
        for old, new in pairs:
            tie_to_type(old, new, main, inference.shapes)
        inference.adopt([retype(old, new.type) for old, new in pairs], results)


def _inline(op: ap.IfOp, taken: Block, shapes: ShapeManager) -> Operation:
    """Replace an `ap.if` by the branch that it always takes, and return the first op of that."""
    for condition in conditions_of(taken):
        with blamed_on(condition.why):
            shapes.require(*condition.condition, condition.why)
        Rewriter.erase_op(condition)
    end = cast(Operation, taken.last_op)
    following = op.next_op if taken.first_op is end else taken.first_op
    Rewriter.inline_block(taken, InsertPoint.before(op), op.inputs)
    results = list(end.operands)
    Rewriter.erase_op(end)
    _replace_results(op, results, shapes)
    return cast(Operation, following)


def _replace_results(op: ap.ControlOp, values: Sequence[SSAValue], shapes: ShapeManager) -> None:
    for stated, size in zip(sizes_of(op.results), sizes_of(values), strict=True):
        _settle(op, stated, size, shapes)
    Rewriter.replace_op(op, [], values)


def _settle(op: ap.ControlOp, stated: Expr, size: Expr, shapes: ShapeManager) -> None:
    """A symbol that the op would have bound in mid-run gets its value now."""
    name = shapes.root(stated).atom
    if name in shapes.data_dependent and name not in shapes.root(size).symbols:
        shapes.bind(str(name), size, origin(op))
    else:
        shapes.require_equal(stated, size, origin(op))


def _declare_symbols(main: FuncOp, shapes: ShapeManager) -> None:
    """Those that ops bind, which hand-written IR need not list, and one for each input's `?`."""
    bound = set(map(str, bound_symbols(main)))
    for name in sorted(bound):
        shapes.declare(name)
    for argument in main.args:
        retype(argument, tensor_type(shapes.symbols_for(argument), dtype_of(argument)))
    shapes.data_dependent.update(bound - given_symbols(main, shapes))


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    """Give each unknown size of an input a symbol, and every Paddle op its symbolic shape. Ties are
    folded into types, symbols that must be equal are merged, and the broadcasts and checks that
    the facts decide go. What cannot be proved stays in the module as a condition."""

    name = "ap-infer-shapes"
    dims: tuple[str, ...] = ()
    """For each input that you have a say about: `"x=batch,3,48,?"`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = main_of(op)
        shapes = ShapeManager.load(op)
        _declare_symbols(main, shapes)
        apply_dims(main, shapes, self.dims)
        if any(isinstance(inner, ShapeOp) for inner in main.body.ops):
            _infer_block(main.body.block, main, Inference(shapes))
        # A fact that a late op adds can simplify the type of an early one.
        is_changed = True
        while is_changed:
            shapes = shapes.compact(op)
            is_changed = _infer_block(main.body.block, main, Inference(shapes))
        unknown = shapes.minimum.keys() - given_symbols(main, shapes) - shapes.data_dependent
        if unknown:
            raise InvalidProgram(f"no input has {', '.join(sorted(unknown))} as one of its sizes")
        update_type(main)
        shapes.save(op)
