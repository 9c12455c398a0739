"""Reads a PIR graph: `*.json`."""

import json
from pathlib import Path
from typing import Any

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend.source import Declaration, SourceOp, SourceProgram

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
}
_SPECIAL_FLOATS = ("NaN", "INF", "-INF")


def read_pir(path: Path, data: bytes) -> SourceProgram:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidProgram(f"it is damaged, or not JSON ({error})") from error
    if "base_code" not in document or document["base_code"]["magic"] != "pir":
        raise InvalidProgram("it is JSON, but not a Paddle graph")
    if (version := document["base_code"]["version"]) > NEWEST_VERSION:
        raise Unsupported(f"it is PIR version {version}, and the newest known is {NEWEST_VERSION}")

    program = SourceProgram(path, "pir")
    variables: dict[int, list[str]] = {0: []}  # a value is a list of variables, most often of one
    fetches: list[tuple[int, str, str]] = []
    for number, op in enumerate(document["program"]["regions"][0]["blocks"][0]["ops"]):
        if op["#"] == "p":
            variables[op["O"]["%"]] = [op["A"][3]]
            program.weights[op["A"][3]] = _declaration(op["O"]["TT"])
            continue
        inputs = [variables[operand["%"]] for operand in op["I"]]
        outputs: list[list[str]] = [_variables(result) for result in op["O"]]
        attributes = {entry["N"]: _attribute(entry["AT"]) for entry in op["A"]}
        match op["#"]:
            case "0.combine":
                outputs = [[name for names in inputs for name in names]]
            case "0.split":
                outputs = [[name] for name in inputs[0]]
            case "0.slice":
                outputs = [[inputs[0][int(attributes["index"])]]]
            case "1.data" | "1.feed":
                declaration = _declaration(op["O"][0]["TT"])
                program.feeds.append((attributes["name"], outputs[0][0], declaration))
            case "1.fetch":
                fetches.append((attributes["col"], attributes["name"], inputs[0][0]))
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


def _declaration(tensor: Any) -> Declaration:
    element, shape = tensor["D"][:2]
    return Declaration(_DTYPES.get(element["#"], str(element["#"])), tuple(map(int, shape)))


def _attribute(attribute: Any) -> Any:
    if attribute["#"] == "0.a_array":
        return [_attribute(element) for element in attribute["D"]]
    if attribute["#"] == "1.a_scalar":
        return attribute["D"][1]
    if attribute["#"] == "1.a_dtype" and attribute["D"].startswith("Undefined"):
        return ""
    if attribute.get("VD") in _SPECIAL_FLOATS:  # JSON has no such numbers
        return float(attribute["VD"])
    return attribute.get("D")
