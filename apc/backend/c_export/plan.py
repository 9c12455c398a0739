"""The C function that checks a run's shapes and computes its sizes.

It is translated from the expressions and tests that the Python runtime evaluates.
"""

import ast
from collections.abc import Iterable
from functools import reduce

from apc.backend.c_export.literals import string
from apc.runtime.errors import UnsupportedError
from apc.runtime.interface import Interface
from apc.runtime.sizes import NEEDS, first_places

_FORMULAS: dict[type[ast.AST] | str, str] = {
    ast.Add: "apc_add(c, {0}, {1})",
    ast.Sub: "apc_subtract(c, {0}, {1})",
    ast.Mult: "apc_multiply(c, {0}, {1})",
    ast.FloorDiv: "apc_divide(c, {0}, {1})",
    ast.Mod: "apc_modulo(c, {0}, {1})",
    ast.Eq: "apc_compare({0}, {1}) == 0",
    ast.NotEq: "apc_compare({0}, {1}) != 0",
    ast.GtE: "apc_compare({0}, {1}) >= 0",
    ast.Or: "{0} ? {0} : {1}",
    "min": "apc_compare({0}, {1}) < 0 ? {0} : {1}",
    "max": "apc_compare({0}, {1}) > 0 ? {0} : {1}",
    "broadcast": "{0} != 1 ? {0} : {1}",
}


class Statements:
    """Straight-line code in which each distinct step is computed once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.symbols: dict[str, str] = {}
        self._steps: dict[str, str] = {}

    def let(self, step: str) -> str:
        if step not in self._steps:
            self._steps[step] = f"v{len(self._steps)}"
            self.lines.append(f"const int64_t {self._steps[step]} = {step};")
        return self._steps[step]

    def value(self, expression: str | int) -> str:
        return self._translate(ast.parse(str(expression), mode="eval").body)

    def require(self, test: str, before: str, template: str, *values: str) -> None:
        """The message is `before`, then `template` with a value for each `{}`."""
        message = string(before.replace("%", "%%") + template.replace("{}", "%lld"))
        arguments = "".join(f", (long long){value}" for value in values)
        self.lines.append(f"if (!{test}) return apc_refuse(c, {message}{arguments});")

    def fold(self, operation: type[ast.AST] | str, operands: Iterable[str]) -> str:
        return reduce(lambda a, b: self.let(_FORMULAS[operation].format(a, b)), operands)

    def _translate(self, node: ast.expr) -> str:
        later: list[ast.BinOp] = []
        while isinstance(node, ast.BinOp):  # a long sum is deeper than Python's stack
            later.append(node)
            node = node.left
        value = self._term(node)
        for step in reversed(later):
            value = self.fold(type(step.op), [value, self._translate(step.right)])
        return value

    def _term(self, node: ast.expr) -> str:
        value = self._translate
        match node:
            case ast.Constant(int(number)):
                return str(number) if number < 2**63 else self.let("apc_overflow(c)")
            case ast.Name(name):
                return self.symbols[name]
            case ast.NamedExpr(ast.Name(name), operand):
                self.symbols[name] = value(operand)
                return self.symbols[name]
            case ast.UnaryOp(ast.USub(), operand):
                return self.fold(ast.Sub, ["0", value(operand)])
            case ast.Call(ast.Name("varies"), [size]):
                return self.fold(ast.NotEq, [value(size), "1"])
            case ast.Call(ast.Name(name), operands) if name in _FORMULAS:
                return self.fold(name, map(value, operands))
            case ast.BoolOp(ast.Or(), operands):
                return self.fold(ast.Or, map(value, operands))
            case ast.Compare(left, [ast.In()], [ast.Tuple(choices)]):
                tests = [self.fold(ast.Eq, [value(left), value(choice)]) for choice in choices]
                return self.fold(ast.Or, tests)
            case ast.Compare(left, [relation], [right]) if type(relation) in _FORMULAS:
                return self.fold(type(relation), [value(left), value(right)])
            case _:
                raise UnsupportedError(f"the size {ast.unparse(node)} has no translation to C")


def plan_body(interface: Interface) -> list[str]:
    """For `apc_code.plan`. The runtime has checked the inputs' types and ranks."""
    code = Statements()
    for symbol, (number, axis) in first_places(interface).items():
        code.symbols[symbol] = code.let(f"inputs[{number}].shape[{axis}]")
    for symbol, size in interface.definitions.items():
        code.symbols[symbol] = code.value(size)
    for number, spec in enumerate(interface.inputs):
        for axis, size in enumerate(spec.shape):
            sizes = code.let(f"inputs[{number}].shape[{axis}]"), code.value(size)
            if sizes[0] != sizes[1]:
                subject = f"axis {axis} of {spec.label}"
                code.require(code.fold(ast.Eq, sizes), subject, " must be {}", sizes[1])
    for condition in interface.conditions:
        sizes = code.value(condition.left), code.value(condition.right)
        test = code.value(condition.test)
        code.require(test, f"{condition.origin} ", NEEDS[condition.relation], *sizes)
    results = {f"symbols[{number}]": symbol for number, symbol in enumerate(interface.symbols)}
    for number, spec in enumerate(interface.outputs):
        # What the run is given for a late output is room to describe it.
        dtype = "APC_INT64" if spec.is_late else f"c->model->outputs[{number}].dtype"
        shape = (1 + len(spec.shape),) if spec.is_late else spec.shape
        code.lines.append(f"outputs[{number}].dtype = {dtype};")
        results[f"outputs[{number}].rank"] = str(len(shape))
        results |= {f"outputs[{number}].shape[{i}]": str(size) for i, size in enumerate(shape)}
    results["c->arena_bytes"] = interface.arena_bytes
    code.symbols["threads"] = "c->threads"
    for place, size in results.items():
        code.lines.append(f"{place} = {code.value(size)};")
    return code.lines
