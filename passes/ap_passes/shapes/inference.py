"""The types of Paddle's ops, found by tracing their general decompositions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ap_dialects import ap, pd_op
from ap_dialects.pd_op.base import Argument, PaddleOp
from ap_dialects.program import main_of, update_type
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import dtype_of, is_tied, shape_of, tensor_type
from ap_passes.decompose.contents import Contents
from ap_passes.decompose.decomposer import as_constant
from ap_passes.decompose.registry import trace
from ap_passes.decompose.tensor import Tracer


class Inference:
    """Traces ops beside the program. Each value has a stand-in that is made of primitives, from
    which a later op can learn the contents of a shape tensor."""

    def __init__(self, shapes: ShapeManager) -> None:
        self.shapes = shapes
        self._contents = Contents()
        self._stand_ins: dict[SSAValue, SSAValue] = {}

    def infer(
        self,
        op: type[PaddleOp],
        arguments: Sequence[Argument],
        settings: Mapping[str, Any],
        location: LocationAttr,
    ) -> list[SSAValue] | None:
        """Stand-ins for the results, to `adopt` once they exist; None if the op has no rule."""
        stand_ins: list[Argument] = [
            list(map(self._stand_in, a)) if isinstance(a, list) else a and self._stand_in(a)
            for a in arguments
        ]
        tracer = Tracer(self.shapes, self._contents, location, lambda op: None)
        results = trace(tracer, op, stand_ins, settings)
        return None if results is None else [result.value for result in results]

    def adopt(self, results: Sequence[SSAValue], stand_ins: Sequence[SSAValue]) -> None:
        self._stand_ins.update(zip(results, stand_ins, strict=True))

    def _stand_in(self, value: SSAValue) -> SSAValue:
        if value not in self._stand_ins:
            if isinstance(value.owner, pd_op.ParameterOp):
                self._stand_ins[value] = as_constant(value.owner).result
            elif isinstance(value.owner, ap.Primitive) and not value.owner.operands:
                self._stand_ins[value] = value.owner.clone().result
            else:
                self._stand_ins[value] = Block(arg_types=[value.type]).args[0]
        return self._stand_ins[value]


def _retype(value: SSAValue, new: Attribute) -> SSAValue:
    return value if value.type == new else Rewriter.replace_value_with_new_type(value, new)


def _infer_all(main: FuncOp, shapes: ShapeManager) -> None:
    inference = Inference(shapes)
    for op in main.body.ops:
        if isinstance(op, PaddleOp):
            found = inference.infer(type(op), op.arguments, op.settings, op.location)
            if found is not None:
                pairs = zip(op.results, found, strict=True)
                inference.adopt([_retype(old, new.type) for old, new in pairs], found)


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    """Give each unknown size of an input a symbol, and every Paddle op its symbolic shape.
    Symbols that must be equal are merged, and what cannot be proved becomes a `shape.require`."""

    name = "ap-infer-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, shapes = main_of(op), ShapeManager.load(op)
        for argument in main.args:
            if not is_tied(argument):
                sizes = cast(TensorType[Attribute], argument.type).get_shape()
                shape = [shapes.fresh() if size < 0 else size for size in sizes]
                _retype(argument, tensor_type(shape, dtype_of(argument)))
        # Primitives spell out their sizes, so in their presence equalities stay conditions.
        can_merge = not any(isinstance(inner, ap.Primitive) for inner in main.body.walk())
        while True:
            known = dict(shapes.minimum)
            _infer_all(main, shapes)
            if shapes.merged and can_merge:
                for argument in main.args:
                    shape = map(shapes.root, shape_of(argument))
                    _retype(argument, tensor_type(shape, dtype_of(argument)))
                shapes.apply_merges()
            elif shapes.minimum == known:
                break
        update_type(main)
        shapes.save(op)
