"""Turns tensor arrays into their `Packed` form, which can be indexed at run time."""

from collections.abc import Iterable, Sequence

from xdsl.ir import SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr
from ap_dialects.tensors import INT64, DType, dtype_of, shape_of
from apc.frontend.context import MappingContext
from apc.frontend.variables import Listed, Packed

Element = tuple[Expr | None, ...]


def common_element(arrays: Iterable[Listed | Packed]) -> tuple[DType, Element]:
    """The type of the elements of several arrays, and the sizes that they all share."""
    types: list[tuple[DType, Sequence[Expr | None]]] = []
    for array in arrays:
        if isinstance(array, Packed):
            types.append((dtype_of(array.data), array.element))
        else:
            types += [(dtype_of(item), shape_of(item)) for item in array.items]
    if len({(dtype, len(sizes)) for dtype, sizes in types}) != 1:
        raise Unsupported("a tensor array is empty, or its elements differ in type or rank")
    columns = zip(*(sizes for _, sizes in types), strict=True)
    dtype, _ = types[0]
    return dtype, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in columns)


def packed(
    context: MappingContext, array: Listed | Packed, dtype: DType, element: Element
) -> Packed:
    if isinstance(array, Packed):
        return array if array.element == element else Packed(array.data, array.shapes, element)
    data = context.add(ap.SplatOp(0, [0], dtype)).result
    shapes = context.add(ap.SplatOp(0, [0, len(element)], INT64)).result
    result = Packed(data, shapes, element)
    for position, item in enumerate(array.items):
        result = written(context, result, item, context.integers([position]))
    return result


def written(context: MappingContext, array: Packed, item: SSAValue, index: SSAValue) -> Packed:
    operands = [array.data, array.shapes, item, index]
    data, shapes = context.emit_all(pd_op.PackedWriteOp, operands, {})
    return Packed(data, shapes, array.element)


def read_arguments(
    context: MappingContext, array: Listed | Packed
) -> tuple[list[SSAValue], dict[str, object]]:
    """The operands and the attribute with which an op reads an array."""
    array = packed(context, array, *common_element([array]))
    like = ap.SplatOp(0, [0, *(size or 0 for size in array.element)], dtype_of(array.data))
    ragged = [axis for axis, size in enumerate(array.element) if size is None]
    return [array.data, array.shapes, context.add(like).result], {"ragged": ragged}
