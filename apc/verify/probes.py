"""A model whose outputs are the results of all its ops, outside control flow.

A Paddle model is changed in its own format, so that Paddle and `apc` read one and the same file.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ap_dialects import pd_op
from ap_dialects.program import main_of, return_of, state_results, update_type
from ap_dialects.support.locations import origin
from apc.frontend import schema
from apc.frontend.files.model_files import files_of
from apc.frontend.source import SourceOp

_WITHOUT_A_VALUE = ("feed", "data", "fetch", "empty", "empty_like", "conditional_block")
"""What they make is an input, is undefined, or exists only if a branch ran."""


@dataclass(frozen=True)
class Probe:
    op: str
    made: int
    last_read: int
    """Positions among the model's ops."""


def probe_files(graph: Path, folder: Path) -> tuple[Path, list[Probe]]:
    """Write the model to a new folder. Only values that something reads are probed."""
    folder.mkdir()
    for weights in files_of(graph)[1:]:
        link = folder / weights.relative_to(graph.parent)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(weights.absolute())
    data, probes = (_probe_pir if graph.suffix.lower() == ".json" else _probe_legacy)(
        graph.read_bytes()
    )
    (folder / graph.name).write_bytes(data)
    return folder / graph.name, probes


def _label(kind: str, number: int, output: str) -> str:
    return SourceOp(kind, str(number), {}, {"Out": [output]}, {}).label


def _probe_legacy(data: bytes) -> tuple[bytes, list[Probe]]:
    """A value is copied just before its variable is assigned again, or else at the end, which
    leaves the ops of a branch side by side."""
    program = schema.parse("Program", data)
    block, probes, waiting = program.blocks[0], list[Probe](), dict[str, int]()
    dense, original = schema.dense_variables(block), schema.parse("Program", data).blocks[0].ops
    last_read = {n: at for at, op in enumerate(original) for s in op.inputs for n in s.arguments}

    def copy(name: str) -> None:
        (variable := block.vars.add()).CopyFrom(dense[name])
        variable.name = f"@probe{waiting.pop(name)}"
        assign = block.ops.add(type="assign")
        assign.inputs.add(parameter="X", arguments=[name])
        assign.outputs.add(parameter="Out", arguments=[variable.name])

    del block.ops[:]
    for number, op in enumerate(original):
        written = dict.fromkeys(name for slot in op.outputs for name in slot.arguments)
        for name in [name for name in written if name in waiting]:
            copy(name)
        if op.type != "fetch":
            block.ops.append(op)
        for name in written:
            is_read = name in dense and last_read.get(name, 0) > number
            if is_read and op.type not in _WITHOUT_A_VALUE and not dense[name].persistable:
                waiting[name] = len(probes)
                probes.append(Probe(_label(op.type, number, name), number, last_read[name]))
    for name in list(waiting):
        copy(name)
    holder = next(op for op in original if op.type == "fetch").outputs
    for column in range(len(probes)):
        fetch = block.ops.add(type="fetch", outputs=holder)
        fetch.inputs.add(parameter="X", arguments=[f"@probe{column}"])
        fetch.attrs.add(name="col", type=0, i=column)
    return program.SerializeToString(), probes


def _values_in(node: Any) -> Iterator[int]:
    """Every value that a piece of PIR mentions, in its regions too."""
    if isinstance(node, dict):
        entries = cast(dict[str, Any], node)
        yield from [entries["%"]] if "%" in entries else ()
        node = [entries[key] for key in ("I", "O", "regions", "blocks", "ops") if key in entries]
    for inner in cast(list[Any], node) if isinstance(node, list) else ():
        yield from _values_in(inner)


def _probe_pir(data: bytes) -> tuple[bytes, list[Probe]]:
    document = json.loads(data)
    block = document["program"]["regions"][0]["blocks"][0]
    original: list[Any] = block["ops"]
    last_read = {value: at for at, op in enumerate(original) for value in _values_in(op)}
    for at, op in reversed(list(enumerate(original))):
        if op["#"] == "0.combine":  # what reads the list reads its elements
            for value in _values_in(op["I"]):
                last_read[value] = max(last_read[value], last_read.get(op["O"][0]["%"], at))
    fresh = count(max(last_read) + 1)
    ops, fetches, probes, makers = list[Any](), list[Any](), list[Probe](), dict[int, str]()

    def made(kind: str, value: Any, **attributes: Any) -> Any:
        entries = [{"N": name, "AT": attribute} for name, attribute in attributes.items()]
        result = {"%": next(fresh), "TT": value["TT"]}
        return {"#": kind, "A": entries, "I": [{"%": value["%"]}], "O": [result], "OA": []}

    for number, op in enumerate(original):
        ops += [op] * (op["#"] != "1.fetch")
        if (kind := op["#"].removeprefix("1.")) in (*_WITHOUT_A_VALUE, "p"):
            continue
        for result in op["O"]:
            value = result["%"]
            is_element = kind in ("0.split", "0.slice")
            makers[value] = (
                makers[op["I"][0]["%"]] if is_element else _label(kind, number, f"%{value}")
            )
            if result["TT"]["#"] == "0.t_dtensor" and last_read[value] > number:
                column = {"#": "0.a_i32", "D": len(probes)}
                name = {"#": "0.a_str", "D": f"probe{len(probes)}"}
                ops.append(made("1.assign", result))
                fetches.append(made("1.fetch", ops[-1]["O"][0], name=name, col=column))
                probes.append(Probe(makers[value], number, last_read[value]))
    kept = next(op for op in original if op["#"] == "1.fetch").get("OA", [])  # persistable
    block["ops"] = ops + [fetch | {"OA": kept} for fetch in fetches]
    return json.dumps(document).encode(), probes


def probe_module(module: ModuleOp) -> list[Probe]:
    """Change a module's outputs to the results of its ops."""
    main = main_of(module)
    positions = {op: number for number, op in enumerate(main.body.ops)}
    values = [
        (op, value)
        for op in positions
        for value in op.results
        if value.first_use and not isinstance(op, pd_op.ParameterOp)
    ]
    probes = [
        Probe(origin(op), positions[op], max(positions.get(u.operation, 0) for u in value.uses))
        for op, value in values
    ]
    _set_outputs(main, [value for _, value in values])
    return probes


def with_outputs(module: ModuleOp, picks: Sequence[int]) -> ModuleOp:
    """A copy that returns only some of the outputs."""
    main = main_of(module := module.clone())
    _set_outputs(main, [return_of(main).operands[pick] for pick in picks])
    return module


def _set_outputs(main: FuncOp, values: Sequence[SSAValue]) -> None:
    return_of(main).operands = [*values, *state_results(main)]
    for name in ("ap.outputs", "ap.squeezed"):
        main.attributes.pop(name, None)
    update_type(main)
