"""Hands the facts that a function states with `shape` ops to the manager."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ap_dialects.errors import blamed_on
from ap_dialects.expr import Expr
from ap_dialects.program import origin
from ap_dialects.resizing import retype
from ap_dialects.shape import DimOp, SizeOp, TieProductEqualOp, TieShapeOp
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import dtype_of, is_tied, shape_of, tensor_type

ShapeOp = DimOp | TieShapeOp | TieProductEqualOp


def fold_tie(op: ShapeOp, main: FuncOp, shapes: ShapeManager) -> None:
    """The op's operands must have their final types. It is erased."""
    if isinstance(op, DimOp):
        Rewriter.replace_op(op, SizeOp(shape_of(op.tensor)[op.axis.data]))
        return
    source = op.why if isinstance(op, TieProductEqualOp) and op.origin else origin(op)
    with blamed_on(source):
        if isinstance(op, TieProductEqualOp):
            shapes.require(*op.condition, source)
        else:
            if not is_tied(op.tensor):  # the result of an op that has no decomposition
                retype(op.tensor, tensor_type(op.shape, dtype_of(op.tensor)))
            for actual, declared in zip(shape_of(op.tensor), op.shape, strict=True):
                _tie(shapes, actual, declared, main, source)
    producers = {v.owner for v in op.dimensions if isinstance(v.owner, Operation)}
    Rewriter.erase_op(op)
    for size in (size for size in producers if size.results[0].first_use is None):
        Rewriter.erase_op(size)


def given_symbols(main: FuncOp, shapes: ShapeManager) -> set[str]:
    """The symbols whose values a run knows: the inputs' sizes, and what is defined from them."""
    sizes = (shapes.root(size) for argument in main.args for size in shape_of(argument))
    return {size.atom for size in sizes if size.atom in shapes.minimum and size.atom} | {
        *shapes.definitions
    }


def _tie(shapes: ShapeManager, actual: Expr, declared: Expr, main: FuncOp, source: str) -> None:
    name, root = shapes.root(declared).atom, shapes.root(actual)
    is_free = name in shapes.minimum and name not in given_symbols(main, shapes)
    if name and is_free and name not in root.symbols and root.atom not in shapes.minimum:
        shapes.bind(name, actual, source)
    else:
        shapes.require_equal(actual, declared, source)
