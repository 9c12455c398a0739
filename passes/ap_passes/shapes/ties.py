"""Hands the facts that a function states with `shape` ops to the manager."""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ap_dialects.errors import InvalidProgram, blamed_on
from ap_dialects.expr import Expr, expr
from ap_dialects.shape import DimOp, SizeOp, TieProductEqualOp, TieShapeOp
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.shape_manager.resizing import retype
from ap_dialects.support.locations import blamed_on_line, origin
from ap_dialects.tensors import dtype_of, is_tied, shape_of, tensor_type

ShapeOp = DimOp | TieShapeOp | TieProductEqualOp


def fold_tie(op: ShapeOp, main: FuncOp, shapes: ShapeManager) -> None:
    """The op's operands must have their final types. It is erased."""
    if isinstance(op, DimOp):
        Rewriter.replace_op(op, SizeOp(shape_of(op.tensor)[op.axis.data]))
        return
    source = op.why if isinstance(op, TieProductEqualOp) and op.origin else origin(op)
    with blamed_on_line(op), blamed_on(source):
        if isinstance(op, TieProductEqualOp):
            shapes.require(*op.condition, source)
        else:
            if not is_tied(op.tensor):  # the result of an op that has no decomposition
                pairs = zip(_stated(op.tensor), op.shape, strict=True)
                shape = [tied if stated is None else stated for stated, tied in pairs]
                retype(op.tensor, tensor_type(shape, dtype_of(op.tensor)))
            for actual, declared in zip(shape_of(op.tensor), op.shape, strict=True):
                _tie(shapes, actual, declared, main, source)
    producers = {v.owner for v in op.dimensions if isinstance(v.owner, Operation)}
    Rewriter.erase_op(op)
    for size in producers:
        if size.results[0].first_use is None:
            Rewriter.erase_op(size)


def tie_to_type(value: SSAValue, inferred: SSAValue, main: FuncOp, shapes: ShapeManager) -> None:
    """What a result's type states must be what inference finds. Where only a run can tell, that
    becomes a condition."""
    if value.type == inferred.type:
        return
    source = origin(cast(Operation, value.owner))
    stated = _stated(value)
    with blamed_on(f"{source} is declared as {value.type}, but gives {inferred.type}"):
        if dtype_of(value) != dtype_of(inferred):
            raise InvalidProgram("the element types differ")
        if len(stated) != len(shape_of(inferred)):
            raise InvalidProgram("the ranks differ")
        for declared, actual in zip(stated, shape_of(inferred), strict=True):
            if declared is not None and not _is_restated(declared, actual, shapes):
                _tie(shapes, actual, declared, main, f"the type of {source}")


def _stated(value: SSAValue) -> Sequence[Expr | None]:
    """With None for each `?`."""
    if is_tied(value):
        return shape_of(value)
    sizes = cast(TensorType[Attribute], value.type).get_shape()
    return [None if size < 0 else expr(size) for size in sizes]


def _is_restated(declared: Expr, actual: Expr, shapes: ShapeManager) -> bool:
    """Whether an earlier inference, with fewer facts, may have written `actual` that way."""
    if declared == actual or not shapes.data_dependent.isdisjoint(declared.symbols):
        return True
    left, right = (shapes.ranges.simplify(shapes.simplify(size)) for size in (declared, actual))
    return left == right


def given_symbols(main: FuncOp, shapes: ShapeManager) -> set[str]:
    """The symbols whose values a run knows: the inputs' sizes, and what is defined from them."""
    sizes = (shapes.root(size) for argument in main.args for size in shape_of(argument))
    inputs = {size.atom for size in sizes if size.atom and size.atom in shapes.minimum}
    return {*inputs, *shapes.definitions}


def _tie(shapes: ShapeManager, actual: Expr, declared: Expr, main: FuncOp, source: str) -> None:
    name = shapes.root(declared).atom
    root = shapes.root(actual)
    is_free = name in shapes.minimum and name not in given_symbols(main, shapes)
    if name and is_free and name not in root.symbols and root.atom not in shapes.minimum:
        shapes.bind(name, actual, source)
    else:
        shapes.require_equal(actual, declared, source)
