"""Reads a legacy graph: `*.pdmodel` or `__model__`."""

from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend import schema
from apc.frontend.source import SourceOp, SourceProgram


def read_legacy(path: Path, data: bytes) -> SourceProgram:
    try:
        blocks = schema.parse("Program", data).blocks
    except DecodeError as error:
        raise InvalidProgram("it is damaged, or not a Paddle graph") from error
    if not blocks:
        raise InvalidProgram("it holds no program")
    program = SourceProgram(path, "legacy")
    dense = {v.name: v for v in blocks[0].vars if v.type.type == schema.DENSE_TENSOR}
    declared = {name: schema.declaration(v.type.dense.tensor) for name, v in dense.items()}
    program.weights = {name: declared[name] for name, v in dense.items() if v.persistable}
    ops = [_read_op(number, op) for number, op in enumerate(blocks[0].ops)]
    program.ops = [op for op in ops if op.type not in ("feed", "fetch")]

    def in_order(kind: str) -> list[SourceOp]:
        return sorted((op for op in ops if op.type == kind), key=lambda op: op.take("col"))

    for name in (op.outputs["Out"][0] for op in in_order("feed")):
        if dense[name].type.dense.lod_level:
            raise Unsupported(f"the input '{name}' is a LoD sequence, and those are not supported")
        program.feeds.append((name, name, declared[name]))
    program.fetches = [(op.inputs["X"][0], op.inputs["X"][0]) for op in in_order("fetch")]
    return program


def _read_op(number: int, op: Any) -> SourceOp:
    inputs, outputs = (
        {slot.parameter: list(slot.arguments) for slot in slots if slot.arguments}
        for slots in (op.inputs, op.outputs)
    )
    attributes: dict[str, Any] = {}
    for attribute in op.attrs:
        field = schema.ATTRIBUTE_FIELDS[int(attribute.type)]
        value = getattr(attribute, field)
        if field in ("var", "vars"):  # an attribute that a tensor gives
            inputs[attribute.name] = [value] if field == "var" else list(value)
        elif field in ("scalar", "scalars"):
            numbers = [
                (s.b, s.i, s.r)[s.type - 1] for s in ([value] if field == "scalar" else value)
            ]
            attributes[attribute.name] = numbers[0] if field == "scalar" else numbers
        else:
            attributes[attribute.name] = (
                value if isinstance(value, int | float | str) else list(value)
            )
    return SourceOp(op.type, number, inputs, outputs, attributes)
