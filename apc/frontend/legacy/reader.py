"""Reads a legacy graph: `*.pdmodel` or `__model__`."""

from pathlib import Path
from typing import Any

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend import schema
from apc.frontend.legacy.branches import pair_branches
from apc.frontend.source import SourceOp, SourceProgram, Unreadable, check_nesting, if_op, while_op

_REPLACEMENT_CHARACTER = "\ufffd".encode()
_WITH_BLOCK = ("while", "conditional_block", "conditional_block_infer")
_SCALAR_FIELDS = {1: "b", 2: "i", 3: "r"}


def read_legacy(path: Path, data: bytes) -> SourceProgram:
    try:
        blocks: list[Any] = list(schema.parse("Program", data).blocks)
    except schema.DecodeError as error:
        if b'"base_code"' in data:
            raise InvalidProgram("it is a PIR graph, so its name must end in .json") from error
        if _REPLACEMENT_CHARACTER in data:
            raise InvalidProgram("it was damaged by being saved as text; copy it again") from error
        raise InvalidProgram(
            "it is cut short, damaged (as by converting line ends), or not a Paddle graph"
        ) from error
    if not blocks:
        raise InvalidProgram("it is not a Paddle graph")
    program = SourceProgram(path, "legacy", weights=schema.weights(blocks[0]))
    dense = schema.dense_variables(blocks[0])
    ops = _read_block(dict(enumerate(blocks)), 0, "")
    program.ops = [op for op in ops if op.type not in ("feed", "fetch")]

    def in_order(kind: str) -> list[SourceOp]:
        return sorted((op for op in ops if op.type == kind), key=lambda op: op.take("col"))

    for name in (op.outputs["Out"][0] for op in in_order("feed")):
        if name not in dense:
            raise Unsupported(f"the input '{name}' is not a dense tensor")
        if dense[name].type.dense.lod_level:
            raise Unsupported(f"the input '{name}' is a LoD sequence, and those are not supported")
        program.feeds.append((name, name, schema.declaration(dense[name].type.dense.tensor)))
    outputs = [op.inputs["X"][0] for op in in_order("fetch")]
    program.fetches = [(name, name) for name in outputs]
    return program


def _read_block(unread: dict[int, Any], index: int, prefix: str) -> list[SourceOp]:
    """Takes the block out of `unread`, so that none can contain itself."""
    check_nesting(prefix)
    if (block := unread.pop(index, None)) is None:
        raise InvalidProgram(f"it is damaged: block {index} is missing, or is used twice")
    arrays = schema.tensor_arrays(block)
    ops = [SourceOp("create_array", prefix, {}, {"Out": [name]}, {}) for name in arrays]
    for number, raw in enumerate(block.ops):
        op = _read_op(f"{prefix}{number}", raw)
        ops.append(_with_block(op, unread) if op.type in _WITH_BLOCK else op)
    return pair_branches(ops)


def _with_block(op: SourceOp, unread: dict[int, Any]) -> SourceOp:
    block = _read_block(unread, op.take("sub_block"), f"{op.number}.0.")
    op.expect(is_scalar_condition=True)
    if op.type == "while":
        return while_op(op.number, op.inputs["Condition"], block)
    return if_op(op.number, op.inputs["Cond"], block, [])


def _read_slots(slots: Any) -> dict[str, list[str]]:
    return {slot.parameter: list(slot.arguments) for slot in slots if slot.arguments}


def _read_op(number: str, op: Any) -> SourceOp:
    """An attribute that a tensor gives becomes an input."""
    inputs = _read_slots(op.inputs)
    attributes: dict[str, Any] = {}
    for attribute in op.attrs:
        name = attribute.name
        if attribute.type not in range(len(schema.ATTRIBUTE_FIELDS)):
            attributes[name] = Unreadable(f"type {attribute.type}")
            continue
        field = schema.ATTRIBUTE_FIELDS[int(attribute.type)]
        value = getattr(attribute, field)
        match field:
            case "var":
                inputs[name] = [value]
            case "vars":
                inputs[name] = list(value)
            case "scalar":
                attributes[name] = _scalar(value)
            case "scalars":
                attributes[name] = Unreadable.or_list(list(map(_scalar, value)))
            case _:
                attributes[name] = value if isinstance(value, int | float | str) else list(value)
    return SourceOp(op.type, number, inputs, _read_slots(op.outputs), attributes)


def _scalar(scalar: Any) -> Any:
    field = _SCALAR_FIELDS.get(scalar.type)
    return getattr(scalar, field) if field else Unreadable("a complex number")
