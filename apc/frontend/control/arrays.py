"""Tensor arrays. One that is only used at known positions is just a list of values."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported, blamed_on
from ap_dialects.expr import expr
from ap_dialects.tensors import shape_of
from apc.frontend.context import MappingContext
from apc.frontend.control.packing import common_element, described, packed
from apc.frontend.legacy import legacy
from apc.frontend.mappers import MAPPERS
from apc.frontend.pir.mappers import pir
from apc.frontend.slots import bind_further, given
from apc.frontend.source import SourceOp
from apc.frontend.variables import Listed, Packed, Variable


def _array(context: MappingContext, op: SourceOp, name: str) -> Listed | Packed:
    if not isinstance(array := context.assigned(name), Listed | Packed):
        raise InvalidProgram(f"{op.label} reads '{name}', which is not a tensor array")
    return array


def _slots(op: SourceOp, *legacy_slots: str) -> list[str]:
    """PIR has the same operands in order."""
    return [str(n) if str(n) in op.inputs else slot for n, slot in enumerate(legacy_slots)]


def _first(context: MappingContext, op: SourceOp, slot: str = "X") -> Listed | Packed:
    return _array(context, op, op.inputs.pop(*_slots(op, slot))[0])


def _position(context: MappingContext, array: Listed | Packed, index: SSAValue) -> int | None:
    """Where both the array and the position are known."""
    known = context.scope.inference.elements(index)
    return expr(known[0]).static if known and isinstance(array, Listed) else None


def _read(
    context: MappingContext, op: SourceOp, array: Listed | Packed, index: SSAValue
) -> SSAValue:
    if isinstance(array, Listed) and (position := _position(context, array, index)) is not None:
        if not -len(array.items) <= position < len(array.items):
            raise InvalidProgram(f"{op.label} reads element {position} of {len(array.items)}")
        return array.items[position]
    with blamed_on(op.label):
        operands, attributes = described(context, array)
    return context.emit(pd_op.PackedReadOp, *operands, index, **attributes)


@legacy("create_array")
@pir("create_array")
def create_array(context: MappingContext, op: SourceOp) -> Variable:
    op.ignore("dtype")
    return Listed()


@legacy("lod_array_length")
@pir("array_length")
def array_length(context: MappingContext, op: SourceOp) -> Variable:
    array = _first(context, op)
    length = len(array.items) if isinstance(array, Listed) else shape_of(array.shapes)[0]
    return context.add(ap.IotaOp(length, [1])).result


@legacy("write_to_array")
@pir("array_write_")
def array_write(context: MappingContext, op: SourceOp) -> Variable:
    slots = _slots(op, "", "X", "I")
    array = _array(context, op, op.inputs.pop(slots[0], op.outputs.get("Out", []))[0])
    x, index = (context.input(op, slot) for slot in slots[1:])
    position = _position(context, array, index)
    if isinstance(array, Listed) and position is not None and 0 <= position <= len(array.items):
        return Listed((*array.items[:position], x, *array.items[position + 1 :]))
    with blamed_on(op.label):
        array = packed(context, array, *common_element([array, Listed((x,))]))
    data, shapes = context.emit_all(pd_op.PackedWriteOp, [array.data, array.shapes, x, index], {})
    return Packed(data, shapes, array.element)


@legacy("read_from_array")
@pir("array_read", "slice_array_dense")
def array_read(context: MappingContext, op: SourceOp) -> Variable:
    op.ignore("X_W")
    return _read(context, op, _first(context, op), context.input(op, _slots(op, "X", "I")[1]))


@pir("array_pop", output="1")
def array_pop(context: MappingContext, op: SourceOp) -> Variable:
    names, array = op.inputs["0"] + op.outputs["0"], _first(context, op)
    index = context.integers([position := op.take("index", -1)])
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
    return _sliced(context, op, _first(context, op), context.input(op, "1"), context.input(op, "2"))


_slice_tensor = MAPPERS.entries["legacy", "slice"][-1][1].function


@legacy("slice")
def slice_either(context: MappingContext, op: SourceOp) -> Variable | Sequence[Variable]:
    if not isinstance(context.variable(op.inputs["Input"][0]), Listed | Packed):
        return _slice_tensor(context, op)
    array, op_slots = _first(context, op, "Input"), [("starts", "Starts"), ("ends", "Ends")]
    start, end = (given(a, f"{s}Tensor", f"{s}TensorList")(context, op) for a, s in op_slots)
    op.ignore("axes", "infer_flags")
    if op.take("decrease_axis", []):
        return _read(context, op, array, start)
    return _sliced(context, op, array, start, end)


@legacy("tensor_array_to_tensor")
@pir("array_to_tensor")
def array_to_tensor(context: MappingContext, op: SourceOp) -> Variable:
    array, axis, stacks = _first(context, op), int(op.take("axis", 0)), op.take("use_stack", False)
    if isinstance(array, Listed) and array.items:
        items = list(array.items)
        if stacks:
            joined = context.emit(pd_op.StackOp, items, axis=axis)
        else:
            joined = context.emit(pd_op.ConcatOp, items, context.integers([axis]))
        along = [(*shape_of(x), expr(1))[axis % context.rank(joined)] for x in items]
        each = [context.add(ap.IotaOp(size, [1])).results[0] for size in along]
        sizes = context.emit(pd_op.ConcatOp, list[SSAValue](each), context.integers([0]))
        results = [joined, context.emit(pd_op.CastOp, sizes, dtype="int32")]
    else:
        with blamed_on(op.label):
            operands, attributes = described(context, array)
        results = context.emit_all(
            pd_op.PackedJoinOp, operands, attributes | {"axis": axis, "use_stack": stacks}
        )
    return bind_further(context, op, ["1" if "1" in op.outputs else "OutIndex"], results)
