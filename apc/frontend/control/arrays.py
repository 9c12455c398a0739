"""Tensor arrays. One that is only used at known positions is just a list of values."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported, blamed_on
from ap_dialects.expr import expr
from ap_dialects.tensors import shape_of
from apc.frontend.context import MappingContext
from apc.frontend.control.packing import common_element, packed, read_arguments, written
from apc.frontend.legacy.renamed import ENDS, STARTS, slice_tensor
from apc.frontend.legacy.rows import legacy
from apc.frontend.pir.mappers import pir
from apc.frontend.slots import bind_further, slot_name
from apc.frontend.source import SourceOp
from apc.frontend.variables import Listed, Packed, Variable


def _array(context: MappingContext, op: SourceOp, name: str) -> Listed | Packed:
    if not isinstance(array := context.assigned(name), Listed | Packed):
        raise InvalidProgram(f"{op.label} reads '{name}', which is not a tensor array")
    return array


def _array_operand(context: MappingContext, op: SourceOp, slot: str = "X") -> Listed | Packed:
    return _array(context, op, op.inputs.pop(slot_name(context, slot, 0))[0])


def _position(context: MappingContext, array: Listed | Packed, index: SSAValue) -> int | None:
    """None unless both the index and the array's elements are known at compile time."""
    known = context.scope.inference.elements(index)
    return expr(known[0]).static if known and isinstance(array, Listed) else None


def _read(
    context: MappingContext, op: SourceOp, array: Listed | Packed, index: SSAValue
) -> SSAValue:
    position = _position(context, array, index)
    if isinstance(array, Listed) and position is not None:
        if not -len(array.items) <= position < len(array.items):
            raise InvalidProgram(f"{op.label} reads element {position} of {len(array.items)}")
        return array.items[position]
    with blamed_on(op.label):
        operands, attributes = read_arguments(context, array)
    return context.emit(pd_op.PackedReadOp, *operands, index, **attributes)


@legacy("create_array")
@pir("create_array")
def create_array(context: MappingContext, op: SourceOp) -> Variable:
    op.ignore("dtype")
    return Listed()


@legacy("lod_array_length")
@pir("array_length")
def array_length(context: MappingContext, op: SourceOp) -> Variable:
    array = _array_operand(context, op)
    length = len(array.items) if isinstance(array, Listed) else shape_of(array.shapes)[0]
    return context.add(ap.IotaOp(length, [1])).result


@legacy("write_to_array")
@pir("array_write_")
def array_write(context: MappingContext, op: SourceOp) -> Variable:
    # The legacy op has the array only as its output.
    names = op.inputs.pop("0") if context.program.format == "pir" else op.outputs["Out"]
    array = _array(context, op, names[0])
    x = context.input(op, slot_name(context, "X", 1))
    index = context.input(op, slot_name(context, "I", 2))
    position = _position(context, array, index)
    if isinstance(array, Listed) and position is not None and 0 <= position <= len(array.items):
        return Listed((*array.items[:position], x, *array.items[position + 1 :]))
    with blamed_on(op.label):
        array = packed(context, array, *common_element([array, Listed((x,))]))
    return written(context, array, x, index)


@legacy("read_from_array")
@pir("array_read", "slice_array_dense")
def array_read(context: MappingContext, op: SourceOp) -> Variable:
    op.ignore("X_W")
    array = _array_operand(context, op)
    return _read(context, op, array, context.input(op, slot_name(context, "I", 1)))


@pir("array_pop", output="1")
def array_pop(context: MappingContext, op: SourceOp) -> Variable:
    names = op.inputs["0"] + op.outputs["0"]
    array = _array_operand(context, op)
    position = op.take("index", -1)
    index = context.integers([position])
    item = _read(context, op, array, index)
    if isinstance(array, Listed):
        position %= len(array.items)
        rest = Listed(array.items[:position] + array.items[position + 1 :])
    else:
        data, shapes = context.emit_all(pd_op.PackedPopOp, [array.data, array.shapes, index], {})
        rest = Packed(data, shapes, array.element)
    for name in names:
        context.bind(name, rest, inplace=True)
    return item


def _sliced(
    context: MappingContext, op: SourceOp, array: Listed | Packed, *bounds: SSAValue
) -> Listed:
    start, end = (_position(context, array, bound) for bound in bounds)
    if not isinstance(array, Listed) or start is None or end is None:
        raise Unsupported(f"{op.label}: a slice of a tensor array must be known at compile time")
    return Listed(array.items[start:end])


@pir("slice_array")
def slice_array(context: MappingContext, op: SourceOp) -> Variable:
    array = _array_operand(context, op)
    return _sliced(context, op, array, context.input(op, "1"), context.input(op, "2"))


@legacy("slice")
def slice_either(context: MappingContext, op: SourceOp) -> Variable | Sequence[Variable]:
    if not isinstance(context.variable(op.inputs["Input"][0]), Listed | Packed):
        return slice_tensor(context, op)
    array = _array_operand(context, op, "Input")
    start, end = STARTS(context, op), ENDS(context, op)
    op.ignore("axes", "infer_flags")
    if op.take("decrease_axis", []):
        return _read(context, op, array, start)
    return _sliced(context, op, array, start, end)


@legacy("tensor_array_to_tensor")
@pir("array_to_tensor")
def array_to_tensor(context: MappingContext, op: SourceOp) -> Variable:
    """Its second result has each element's size along the axis."""
    array = _array_operand(context, op)
    axis = int(op.take("axis", 0))
    stacks = op.take("use_stack", False)
    if isinstance(array, Listed) and array.items:
        results = _join(context, list(array.items), axis, stacks)
    else:
        with blamed_on(op.label):
            operands, attributes = read_arguments(context, array)
        attributes |= {"axis": axis, "use_stack": stacks}
        results = context.emit_all(pd_op.PackedJoinOp, operands, attributes)
    return bind_further(context, op, [slot_name(context, "OutIndex", 1)], results)


def _join(
    context: MappingContext, items: list[SSAValue], axis: int, stacks: bool
) -> list[SSAValue]:
    if stacks:
        joined = context.emit(pd_op.StackOp, items, axis=axis)
    else:
        joined = context.emit(pd_op.ConcatOp, items, context.integers([axis]))
    axis %= context.rank(joined)
    # A stack along a new last axis counts 1 for each element.
    lengths = [(*shape_of(item), expr(1))[axis] for item in items]
    each: list[SSAValue] = [context.add(ap.IotaOp(length, [1])).result for length in lengths]
    sizes = context.emit(pd_op.ConcatOp, each, context.integers([0]))
    return [joined, context.emit(pd_op.CastOp, sizes, dtype="int32")]
