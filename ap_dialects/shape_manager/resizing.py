"""The sizes that IR spells out, in types and in properties: finding them and replacing them."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ap_dialects.expr import Expr
from ap_dialects.program import update_type
from ap_dialects.shape import DimsAttr
from ap_dialects.tensors import dtype_of, tensor_type


def retype(value: SSAValue, new: Attribute) -> SSAValue:
    return value if value.type == new else Rewriter.replace_value_with_new_type(value, new)


def _values(op: Operation) -> Iterator[SSAValue]:
    yield from op.results
    for region in op.regions:
        for block in region.blocks:
            yield from block.args


def _dims(value: SSAValue) -> DimsAttr | None:
    encoding = getattr(value.type, "encoding", None)
    return encoding if isinstance(encoding, DimsAttr) else None


def sizes_in(function: Operation) -> set[Expr]:
    sizes = set[Expr]()
    for op in function.walk():
        attributes = (*op.properties.values(), *op.attributes.values(), *map(_dims, _values(op)))
        for attribute in attributes:
            if isinstance(attribute, DimsAttr):
                sizes.update(attribute.data)
    return sizes


def replace_sizes(function: FuncOp, replace: Callable[[Expr], Expr]) -> None:
    """`replace` must commute with sums and products, so that what verified still does."""
    replace = cast(Callable[[Expr], Expr], cache(replace))
    for op in function.walk():
        for table in (op.properties, op.attributes):
            for name, attribute in table.items():
                if isinstance(attribute, DimsAttr):
                    table[name] = DimsAttr.of(map(replace, attribute.data))
        for value in list(_values(op)):
            if (dims := _dims(value)) is not None:
                retype(value, tensor_type(map(replace, dims.data), dtype_of(value)))
    update_type(function)
