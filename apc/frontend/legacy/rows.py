"""A mapper from one row of renamings."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ap_dialects.pd_op.base import PaddleOp
from apc.frontend.context import MappingContext
from apc.frontend.mappers import MapFunction, maps
from apc.frontend.schema import dtype_name
from apc.frontend.slots import Reader, bind_further, read_slot
from apc.frontend.source import SourceOp

# Legacy programs reuse variable names freely.
legacy = partial(maps, inplace=True)

ROWS: dict[str, tuple[type[PaddleOp], dict[str, Any]]] = {}
"""For the op reference: what each type becomes, and the attributes that have only one value."""


def row(
    types: str,
    kind: type[PaddleOp],
    *operands: str | Reader,
    output: str = "Out",
    expect: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    """Register a `row_mapper` for each of `types`. `output` has a slot for each result."""
    first, *further = output.split()
    ROWS.update(dict.fromkeys(types.split(), (kind, expect or {})))
    mapper = row_mapper(kind, *operands, further_outputs=further, expect=expect, **options)
    legacy(*types.split(), output=first)(mapper)


def row_mapper(
    kind: type[PaddleOp],
    *operands: str | Reader,
    further_outputs: Sequence[str] = (),
    ignore: str = "",
    expect: dict[str, Any] | None = None,
    renames: dict[str, str] | None = None,
    then: Callable[[MappingContext, SourceOp, SSAValue], SSAValue] | None = None,
    **renamed: str,
) -> MapFunction:
    """`operands` are slots, "X" if none is given. An attribute keeps its name unless it is
    `renamed`, or in `renames` if Python reserves it. `then` adds ops behind the result."""
    legacy_names = {name: name for name in kind.SIGNATURE.defaults} | renamed | (renames or {})

    def mapper(context: MappingContext, op: SourceOp) -> SSAValue | Sequence[SSAValue]:
        arguments = [
            read_slot(context, op, source, operand)
            if isinstance(source, str)
            else source(context, op)
            for source, operand in zip(operands or ["X"], kind.SIGNATURE.operands, strict=True)
        ]
        op.expect(**expect or {})
        op.ignore(*ignore.split())
        attributes = {
            new: op.take(old) for new, old in legacy_names.items() if old in op.attributes
        }
        for name in attributes.keys() & {"dtype", "out_dtype"}:
            attributes[name] = dtype_name(attributes[name]) if attributes[name] >= 0 else ""
        results = context.emit_all(kind, arguments, attributes)
        if then:
            return then(context, op, *results)
        return bind_further(context, op, further_outputs, results) if further_outputs else results

    return mapper
