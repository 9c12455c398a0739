"""Reads a PIR graph: `*.json`."""

import json
from pathlib import Path
from typing import Any

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend.schema import Declaration
from apc.frontend.source import SourceOp, SourceProgram, Unreadable

NEWEST_VERSION = 4

_DTYPES = {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
    "0.t_i8": "int8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_f16": "float16",
    "0.t_bf16": "bfloat16",
    "0.t_f32": "float32",
    "0.t_f64": "float64",
    "0.t_c64": "complex64",
    "0.t_c128": "complex128",
}
_SPECIAL_FLOATS = ("NaN", "INF", "-INF")


def read_pir(path: Path, data: bytes) -> SourceProgram:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidProgram(f"it is damaged, or not JSON ({error})") from error
    match document:
        case {"base_code": {"magic": "pir", "version": int(version)}}:
            if version > NEWEST_VERSION:
                raise Unsupported(
                    f"it is PIR version {version}, and the newest known is {NEWEST_VERSION}"
                )
        case _:
            raise InvalidProgram("it is JSON, but not a Paddle graph")
    return _read_block(path, document["program"]["regions"][0]["blocks"][0])


def _read_block(path: Path, block: Any) -> SourceProgram:
    program = SourceProgram(path, "pir")
    variables: dict[int, list[str]] = {0: []}  # a value is a list of variables, most often of one
    fetches: list[tuple[int, str, str]] = []
    for number, op in enumerate(block["ops"]):
        if op["#"] == "p":
            name = _text(op["A"][3])
            variables[op["O"]["%"]] = [name]
            program.weights[name] = _declaration(name, op["O"]["TT"])
            continue
        if any(operand["%"] not in variables for operand in op["I"]):
            raise InvalidProgram(f"it is damaged: op {number} reads a value that no op makes")
        inputs = [variables[operand["%"]] for operand in op["I"]]
        outputs: list[list[str]] = [_variables(result) for result in op["O"]]
        attributes = {entry["N"]: _attribute(entry["AT"]) for entry in op["A"]}
        match _text(op["#"]):
            case "0.combine":
                outputs = [[name for [name] in inputs]]
            case "0.split":
                outputs = [[name] for name in inputs[0]]
            case "0.slice":
                outputs = [[inputs[0][int(attributes["index"])]]]
            case "1.data" | "1.feed":
                name = _text(attributes["name"])
                program.feeds.append((name, outputs[0][0], _declaration(name, op["O"][0]["TT"])))
            case "1.fetch":
                fetches.append((attributes["col"], _text(attributes["name"]), inputs[0][0]))
            case kind:
                ins, outs = ({str(i): v for i, v in enumerate(s) if v} for s in (inputs, outputs))
                program.ops.append(SourceOp(kind.removeprefix("1."), number, ins, outs, attributes))
        variables.update(zip((result["%"] for result in op["O"]), outputs, strict=True))
    program.fetches = [(name, variable) for _, name, variable in sorted(fetches)]
    return program


def _variables(result: Any) -> list[str]:
    if result["TT"]["#"] == "0.t_vec":
        return [f"%{result['%']}.{number}" for number in range(len(result["TT"]["D"]))]
    return [f"%{result['%']}"]


def _declaration(name: str, tensor: Any) -> Declaration:
    if tensor["#"] != "0.t_dtensor":
        raise Unsupported(f"'{name}' is not a dense tensor")
    element, shape = tensor["D"][:2]
    return Declaration(_DTYPES.get(element["#"], _text(element["#"])), tuple(_integers(shape)))


def _attribute(attribute: Any) -> Any:
    """A program that saves JSON again may write 1.0 as 1, so a value's type comes from its tag."""
    kind, value = attribute["#"], attribute.get("D")
    match kind:
        case "0.a_bool":
            return _checked(value, bool)
        case "0.a_i32" | "0.a_i64" | "0.a_index":
            return _checked(value, int)
        case "0.a_f32" | "0.a_f64" if attribute.get("VD") in _SPECIAL_FLOATS:
            return float(attribute["VD"])  # JSON has no such numbers
        case "0.a_f32" | "0.a_f64":
            return float(_checked(value, int, float))
        case "0.a_str" | "0.a_tensorname" | "1.a_layout":
            return _text(value)
        case "0.a_array":
            return Unreadable.or_list(list(map(_attribute, _checked(value, list))))
        case "1.a_intarray":
            return _integers(value)
        case "1.a_dtype":
            return "" if _text(value).startswith("Undefined") else value
        case "1.a_scalar" if len(value) == 2 and value[1] is not None:
            return _checked(value[1], bool, int, float)
        case _:
            return Unreadable(_text(kind))


def _checked(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise InvalidProgram(f"it is damaged: expected {kinds[-1].__name__}, not {value!r:.40}")
    return value


def _integers(values: Any) -> list[int]:
    return [_checked(value, int) for value in _checked(values, list)]


def _text(value: Any) -> str:
    """JSON can spell half of a surrogate pair, which could not be printed."""
    return _checked(value, str).encode().decode()
