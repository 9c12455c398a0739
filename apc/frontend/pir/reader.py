"""Reads a PIR graph: `*.json`.

Its keys are short: `#` is a type or a tag, `%` a value's number, `TT` a value's type and `D` data.
An op has operands `I`, results `O` and attributes `A`, each with a name `N` and a value `AT`.
"""

import json
from itertools import islice
from pathlib import Path
from typing import Any

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend.schema import Declaration
from apc.frontend.source import (
    SourceOp,
    SourceProgram,
    Unreadable,
    assignment,
    check_nesting,
    if_op,
    while_op,
)

NEWEST_VERSION = 4
PARAMETER = "p"
"""The type of the op that names a weight, which has a short form of its own."""
DENSE_TENSOR = "0.t_dtensor"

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
_STATEFUL = """batch_norm_ sync_batch_norm_ rnn_ quantize_linear_ dequantize_linear_
    fake_quantize_range_abs_max_ fake_quantize_moving_average_abs_max_
    fake_quantize_dequantize_moving_average_abs_max_""".split()
"""These overwrite only their statistics, and only in training."""
_OVERWRITTEN = {"assign_out_": 1, "where_": 1}
"""The operand that an in-place op overwrites, where that is not the first."""
_RESHAPES = ("reshape_", "squeeze_", "unsqueeze_", "flatten_")
"""Their results share the operand's memory, and a weight keeps its own shape."""
_SPECIAL_FLOATS = ("NaN", "INF", "-INF")


def is_in_place(op_type: str) -> bool:
    """Paddle names the in-place form of an op with a trailing underscore."""
    return op_type.endswith("_")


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
    reader = _Reader(SourceProgram(path, "pir"))
    reader.program.ops, _ = reader.block(document["program"]["regions"][0], "")
    reader.program.fetches = [(name, variable) for _, name, variable in sorted(reader.fetches)]
    return reader.program


class _Reader:
    def __init__(self, program: SourceProgram) -> None:
        self.program = program
        self.variables: dict[int, list[str]] = {0: []}
        """A value is a list of variables, most often of one."""
        self.fetches: list[tuple[int, str, str]] = []
        """Each output's position, name and variable."""
        self.views: set[str] = set()
        """The results of `_RESHAPES` on weights."""

    def block(self, region: Any, prefix: str) -> tuple[list[SourceOp], list[str]]:
        """The ops, and the variables that they yield."""
        check_nesting(prefix)
        variables = self.variables
        ops: list[SourceOp] = []
        yielded: list[str] = []
        for position, op in enumerate(region["blocks"][0]["ops"]):
            number = f"{prefix}{position}"
            if op["#"] == PARAMETER:
                self.parameter(op)
                continue
            if any(operand["%"] not in variables for operand in op["I"]):
                raise InvalidProgram(f"it is damaged: op {number} reads a value that no op makes")
            inputs = [variables[operand["%"]] for operand in op["I"]]
            outputs: list[list[str]] = [_variables(result["%"], result) for result in op["O"]]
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
                    declared = _declaration(name, op["O"][0]["TT"])
                    self.program.feeds.append((name, outputs[0][0], declared))
                case "1.fetch":
                    name = _text(attributes["name"])
                    self.fetches.append((attributes["col"], name, inputs[0][0]))
                case "2.yield":
                    yielded = _flat(inputs)
                case "1.if":
                    ops.append(self.branch(op, number, inputs[0], _flat(outputs)))
                case "1.while":
                    ops += self.loop(op, number, _flat(inputs), _flat(outputs))
                case qualified:
                    kind = qualified.removeprefix("1.")
                    if is_in_place(kind) and kind not in _STATEFUL:
                        outputs[0] = self.overwritten(kind, number, inputs, outputs[0])
                    ops.append(SourceOp(kind, number, _slots(inputs), _slots(outputs), attributes))
            variables.update(zip((result["%"] for result in op["O"]), outputs, strict=True))
        return ops, yielded

    def parameter(self, op: Any) -> None:
        name = _text(op["A"][3])
        self.variables[op["O"]["%"]] = [name]
        is_persistable = op.get("OA", [True])[0]  # an rnn's dropout state is not
        if is_persistable:
            self.program.weights[name] = _declaration(name, op["O"]["TT"])

    def overwritten(
        self, kind: str, number: str, inputs: list[list[str]], own: list[str]
    ) -> list[str]:
        """The variables of an in-place op's first result."""
        names = inputs[_OVERWRITTEN.get(kind, 0)]
        if kind in _RESHAPES and any(n in self.program.weights or n in self.views for n in names):
            self.views.update(own)
            return own
        if not self.views.isdisjoint(names):
            raise Unsupported(
                f"{kind} (op {number}) overwrites a weight that was reshaped in place"
            )
        return names

    def branch(self, op: Any, number: str, condition: list[str], results: list[str]) -> SourceOp:
        blocks: list[list[SourceOp]] = [[], []]
        for side, region in enumerate(op["regions"]):
            ops, yielded = self.block(region, f"{number}.{side}.") if region["blocks"] else ([], [])
            blocks[side] = [*ops, assignment(f"{number}.{side}", yielded, results)]
        return if_op(number, condition, *blocks)

    def loop(self, op: Any, number: str, initial: list[str], results: list[str]) -> list[SourceOp]:
        """The results are the variables that the body's arguments name too."""
        region = op["regions"][0]
        arguments = region["blocks"][0]["args"]
        if sum(map(_variable_count, arguments)) != len(results):
            raise InvalidProgram(f"it is damaged: the arguments and results of op {number} differ")
        remaining = iter(results)
        for argument in arguments:
            self.variables[argument["#"]] = list(islice(remaining, _variable_count(argument)))
        condition = f"the condition of op {number}"
        ops, yielded = self.block(region, f"{number}.0.")
        body = [*ops, assignment(f"{number}.0", yielded, [condition, *results])]
        start = assignment(number, initial, [condition, *results])
        return [start, while_op(number, [condition], body)]


def _slots(values: list[list[str]]) -> dict[str, list[str]]:
    return {str(position): names for position, names in enumerate(values) if names}


def _flat(values: list[list[str]]) -> list[str]:
    return [name for names in values for name in names]


def _variables(identity: int, result: Any) -> list[str]:
    if result["TT"]["#"] == "0.t_vec":
        return [f"%{identity}.{number}" for number in range(len(result["TT"]["D"]))]
    return [f"%{identity}"]


def _variable_count(value: Any) -> int:
    return len(_variables(0, value))


def _declaration(name: str, tensor: Any) -> Declaration:
    if tensor["#"] != DENSE_TENSOR:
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
