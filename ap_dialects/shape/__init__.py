"""The `shape` dialect: symbolic dimensions, and the conditions that inputs must meet.

A tensor is tied to its dimensions by its type, `tensor<?x3xf32, #shape.dims<2 * S0, 3>>`, so
rewrites carry shapes along and verifiers check them. The module declares the symbols. In a
function, `shape.dim` and the two ties state facts, which `ap-infer-shapes` folds into types.
"""

from xdsl.ir import Dialect

from ap_dialects.shape.conditions import (
    Condition,
    ConditionOp,
    Relation,
    RequireOp,
    TieProductEqualOp,
    condition_op,
    conditions_of,
)
from ap_dialects.shape.dims import DimsAttr, Sizes, fits
from ap_dialects.shape.symbols import (
    SymbolicDimOp,
    bound_symbols,
    check_label,
    data_dependent_symbols,
    dimension_number,
)
from ap_dialects.shape.values import DimOp, SizeOp, TieShapeOp

__all__ = [
    "Condition",
    "ConditionOp",
    "DimOp",
    "DimsAttr",
    "Relation",
    "RequireOp",
    "Shape",
    "SizeOp",
    "Sizes",
    "SymbolicDimOp",
    "TieProductEqualOp",
    "TieShapeOp",
    "bound_symbols",
    "check_label",
    "condition_op",
    "conditions_of",
    "data_dependent_symbols",
    "dimension_number",
    "fits",
]

Shape = Dialect(
    "shape", [SymbolicDimOp, RequireOp, TieProductEqualOp, TieShapeOp, DimOp, SizeOp], [DimsAttr]
)
