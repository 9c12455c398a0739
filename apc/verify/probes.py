"""A model whose outputs are the results of all its ops, outside control flow.

A Paddle model is changed in its own format, so that Paddle and `apc` read one and the same file.
"""

import json
import shutil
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
from apc.frontend.files.model_files import files_of, is_pir
from apc.frontend.pir.reader import DENSE_TENSOR, PARAMETER
from apc.frontend.source import op_label
from apc.modules import load_module
from apc.verify.references import is_paddle_model

_WITHOUT_A_VALUE = ("feed", "data", "fetch", "empty", "empty_like", "conditional_block")
"""What they make is an input, is undefined, or exists only if a branch ran."""


@dataclass(frozen=True)
class Probe:
    op: str
    defined: int
    last_read: int
    """Positions among the model's ops."""


@dataclass(frozen=True)
class ProbedModel:
    source: Path | ModuleOp
    """What the reference runs."""
    module: ModuleOp
    probes: list[Probe]
    """One for each output, in the order of the ops."""

    def live_after(self, number: int) -> list[int]:
        """The probes that later ops still need, once the op of this one has run."""
        position = self.probes[number].defined
        return [n for n, p in enumerate(self.probes) if p.defined <= position < p.last_read]


def probe(source: Path | ModuleOp, folder: Path) -> ProbedModel:
    """A Paddle model's copy is written to `folder`. Only values that something reads are probed."""
    if not is_paddle_model(source):
        module = load_module(source)
        return ProbedModel(module, module, _probe_module(module))
    for weights in files_of(source)[1:]:
        _link(weights, folder / weights.relative_to(source.parent))
    probe_graph = _probe_pir if is_pir(source) else _probe_legacy
    data, probes = probe_graph(source.read_bytes())
    graph = folder / source.name
    graph.write_bytes(data)
    return ProbedModel(graph, load_module(graph), probes)


def _link(file: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to(file.absolute())
    except OSError:  # on Windows it takes a privilege
        shutil.copyfile(file, link)


def _variables(slots: Any) -> list[str]:
    return list(dict.fromkeys(name for slot in slots for name in slot.arguments))


def _probe_legacy(data: bytes) -> tuple[bytes, list[Probe]]:
    """A value is copied just before its variable is assigned again, or else at the end, which
    leaves the ops of a branch side by side."""
    original = schema.parse("Program", data).blocks[0].ops
    last_read = {name: at for at, op in enumerate(original) for name in _variables(op.inputs)}
    program = schema.parse("Program", data)
    block = program.blocks[0]
    dense = schema.dense_variables(block)
    probes: list[Probe] = []
    uncopied: dict[str, int] = {}  # a variable's probe

    def copy(name: str) -> None:
        variable = block.vars.add()
        variable.CopyFrom(dense[name])
        variable.name = f"@probe{uncopied.pop(name)}"
        assign = block.ops.add(type="assign")
        assign.inputs.add(parameter="X", arguments=[name])
        assign.outputs.add(parameter="Out", arguments=[variable.name])

    del block.ops[:]
    for number, op in enumerate(original):
        written = _variables(op.outputs)
        for name in written:
            if name in uncopied:
                copy(name)
        if op.type != "fetch":
            block.ops.append(op)
        for name in written:
            is_read = name in dense and last_read.get(name, 0) > number
            if is_read and op.type not in _WITHOUT_A_VALUE and not dense[name].persistable:
                uncopied[name] = len(probes)
                probes.append(Probe(op_label(op.type, number, name), number, last_read[name]))
    for name in list(uncopied):
        copy(name)
    fetch_list = next(op for op in original if op.type == "fetch").outputs
    for column in range(len(probes)):
        fetch = block.ops.add(type="fetch", outputs=fetch_list)
        fetch.inputs.add(parameter="X", arguments=[f"@probe{column}"])
        fetch.attrs.add(name="col", type=schema.ATTRIBUTE_FIELDS.index("i"), i=column)
    return program.SerializeToString(), probes


def _values_in(node: Any) -> Iterator[int]:
    """Every value that a piece of PIR mentions, in its regions too."""
    if isinstance(node, list):
        for element in cast(list[Any], node):
            yield from _values_in(element)
    elif isinstance(node, dict):
        entries = cast(dict[str, Any], node)
        if "%" in entries:
            yield entries["%"]
        for key in ("I", "O", "regions", "blocks", "ops"):
            yield from _values_in(entries.get(key))


def _last_mentions(ops: list[Any]) -> dict[int, int]:
    """For each PIR value, the position of the last op that defines or reads it."""
    last = {value: at for at, op in enumerate(ops) for value in _values_in(op)}
    for op in reversed(ops):
        if op["#"] == "0.combine":  # what reads the list reads its elements
            for value in _values_in(op["I"]):
                last[value] = max(last[value], last[op["O"][0]["%"]])
    return last


def _probe_pir(data: bytes) -> tuple[bytes, list[Probe]]:
    """A value is copied at once, since an in-place op may overwrite it."""
    document = json.loads(data)
    block = document["program"]["regions"][0]["blocks"][0]
    original: list[Any] = block["ops"]
    last_read = _last_mentions(original)
    unused_numbers = count(max(last_read) + 1)
    ops: list[Any] = []
    fetches: list[Any] = []
    probes: list[Probe] = []
    labels: dict[int, str] = {}

    def unary_op(kind: str, value: Any, **attributes: Any) -> Any:
        entries = [{"N": name, "AT": attribute} for name, attribute in attributes.items()]
        result = {"%": next(unused_numbers), "TT": value["TT"]}
        return {"#": kind, "A": entries, "I": [{"%": value["%"]}], "O": [result], "OA": []}

    for number, op in enumerate(original):
        kind = op["#"].removeprefix("1.")
        if kind != "fetch":
            ops.append(op)
        if kind in (*_WITHOUT_A_VALUE, PARAMETER):
            continue
        for result in op["O"]:
            value = result["%"]
            if kind in ("0.split", "0.slice"):  # an element counts for the op that made the list
                labels[value] = labels[op["I"][0]["%"]]
            else:
                labels[value] = op_label(kind, number, f"%{value}")
            if result["TT"]["#"] == DENSE_TENSOR and last_read[value] > number:
                column = {"#": "0.a_i32", "D": len(probes)}
                name = {"#": "0.a_str", "D": f"probe{len(probes)}"}
                copy = unary_op("1.assign", result)
                ops.append(copy)
                fetches.append(unary_op("1.fetch", copy["O"][0], name=name, col=column))
                probes.append(Probe(labels[value], number, last_read[value]))
    persistable = next(op for op in original if op["#"] == "1.fetch").get("OA", [])
    block["ops"] = ops + [fetch | {"OA": persistable} for fetch in fetches]
    return json.dumps(document).encode(), probes


def _probe_module(module: ModuleOp) -> list[Probe]:
    """Change a module's outputs to the results of its ops."""
    main = main_of(module)
    positions = {op: number for number, op in enumerate(main.body.ops)}
    values: list[SSAValue] = []
    probes: list[Probe] = []
    for op, position in positions.items():
        for value in op.results:
            if value.first_use and not isinstance(op, pd_op.ParameterOp):
                last_read = max(positions.get(use.operation, 0) for use in value.uses)
                values.append(value)
                probes.append(Probe(origin(op), position, last_read))
    _set_outputs(main, values)
    return probes


def with_outputs(module: ModuleOp, numbers: Sequence[int]) -> ModuleOp:
    """A copy that returns only some of the outputs."""
    module = module.clone()
    main = main_of(module)
    _set_outputs(main, [return_of(main).operands[number] for number in numbers])
    return module


def _set_outputs(main: FuncOp, values: Sequence[SSAValue]) -> None:
    return_of(main).operands = [*values, *state_results(main)]
    for name in ("ap.outputs", "ap.squeezed"):
        main.attributes.pop(name, None)
    update_type(main)
