"""The types of Paddle's ops, found by tracing their general decompositions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.pd_op.base import Argument, PaddleOp
from ap_dialects.program import location_of, main_of, origin, update_type
from ap_dialects.resizing import retype, sizes_in
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import dtype_of, tensor_type
from ap_passes.decompose.contents import Contents
from ap_passes.decompose.decomposer import as_constant
from ap_passes.decompose.registry import trace
from ap_passes.decompose.tensor import Tracer
from ap_passes.shapes.input_dims import apply_dims
from ap_passes.shapes.ties import ShapeOp, fold_tie, given_symbols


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


def _infer_all(main: FuncOp, shapes: ShapeManager) -> None:
    inference = Inference(shapes)
    for op in main.body.ops:
        if isinstance(op, PaddleOp):
            found = inference.infer(type(op), op.arguments, op.settings, location_of(op))
            if found is None:
                continue
            if len(found) != len(op.results):
                raise InvalidProgram(
                    f"{origin(op)} has {len(found)} results, not {len(op.results)}"
                )
            pairs = zip(op.results, found, strict=True)
            inference.adopt([retype(old, new.type) for old, new in pairs], found)
        elif isinstance(op, ShapeOp):
            fold_tie(op, main, shapes)


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    """Give each unknown size of an input a symbol, and every Paddle op its symbolic shape. Ties are
    folded into types, symbols that must be equal are merged, and the broadcasts and checks that
    the facts decide go. What cannot be proved stays in the module as a condition."""

    name = "ap-infer-shapes"
    dims: tuple[str, ...] = ()
    """For each input that you have a say about: `"x=batch,3,48,?"`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, shapes = main_of(op), ShapeManager.load(op)
        for name in sorted({name for size in sizes_in(main) for name in size.symbols}):
            if name.startswith("S"):
                shapes.declare(name)
        for argument in main.args:
            retype(argument, tensor_type(shapes.symbols_for(argument), dtype_of(argument)))
        apply_dims(main, shapes, self.dims)
        if any(isinstance(inner, ShapeOp) for inner in main.body.ops):
            _infer_all(main, shapes)
        # A fact that a late op adds can simplify the type of an early one.
        while True:
            shapes = shapes.compact(op)
            settled = shapes.revision
            _infer_all(main, shapes)
            if shapes.revision == settled:
                break
        if unknown := sorted(shapes.minimum.keys() - given_symbols(main, shapes)):
            raise InvalidProgram(f"no input has {', '.join(unknown)} as one of its sizes")
        update_type(main)
        shapes.save(op)
