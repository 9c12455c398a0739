"""The meaning of control flow, and of data-dependent sizes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls
from xdsl.utils.exceptions import InterpretationError

from ap_dialects import ap
from ap_dialects.expr import Expr
from ap_dialects.expr.evaluation import evaluate
from ap_dialects.shape import Relation, RequireOp
from ap_dialects.shape_manager import Condition
from ap_dialects.shape_manager.binding import Bindings, sizes_of
from ap_dialects.support.failures import RELATION_DETAILS
from ap_dialects.support.locations import origin
from ap_dialects.tensors import shape_of


def check_relation(a: int, relation: Relation, b: int, failure: str) -> None:
    match relation:
        case "equals":
            holds = a == b
        case "at_least":
            holds = a >= b
        case "broadcasts_with":
            holds = a == b or 1 in (a, b)
    if not holds:
        raise InterpretationError(failure)


class Sizes(Bindings[int]):
    def __init__(self, values: dict[str, int], conditions: Mapping[Condition, str]) -> None:
        super().__init__(values, conditions)
        self.values = values

    def bind(self, name: str, value: int) -> None:
        self.values[name] = value

    def evaluate(self, size: Expr) -> int:
        return int(evaluate(size, self.values))

    def check(self, left: int, relation: Relation, right: int, failure: str) -> None:
        detail = RELATION_DETAILS[relation].format(left, right)
        check_relation(left, relation, right, f"{failure}: {detail}")


def _dimensions(arrays: PythonValues) -> list[int]:
    return [size for array in arrays for size in array.shape]


@register_impls
@dataclass
class ControlFunctions(InterpreterFunctions):
    sizes: Sizes

    @impl(RequireOp)
    def require(self, _: Interpreter, op: RequireOp, args: PythonValues) -> PythonValues:
        return ()

    @impl(ap.FindOp)
    def find(self, _: Interpreter, op: ap.FindOp, args: PythonValues) -> PythonValues:
        self.sizes.settle(op.values.data, np.ravel(args[0]).tolist(), origin(op))
        return ()

    @impl(ap.AppendOp)
    def append(self, _: Interpreter, op: ap.AppendOp, args: PythonValues) -> PythonValues:
        shape = list(map(self.sizes.evaluate, shape_of(op.result)))
        return (np.concatenate(args, axis=None).reshape(shape),)

    @impl(ap.IfOp)
    def if_(self, interpreter: Interpreter, op: ap.IfOp, args: PythonValues) -> PythonValues:
        region = op.then if args[0].item() else op.otherwise
        with self.sizes.within(region.block):
            results = interpreter.run_ssacfg_region(region, args[1:])
        self.sizes.settle(sizes_of(op.results), _dimensions(results), origin(op))
        return results

    @impl(ap.ForOp)
    def for_(self, interpreter: Interpreter, op: ap.ForOp, args: PythonValues) -> PythonValues:
        return self._loop(interpreter, op, args)

    @impl(ap.WhileOp)
    def while_(self, interpreter: Interpreter, op: ap.WhileOp, args: PythonValues) -> PythonValues:
        return self._loop(interpreter, op, args)

    def _loop(self, interpreter: Interpreter, op: ap.LoopOp, args: PythonValues) -> PythonValues:
        # A `while` has its condition in front of the carried values, and a `for` has nothing there.
        condition = args[: op.TESTS]
        carried = args[op.TESTS :][: op.carried]
        captured = args[op.TESTS + op.carried :]
        stated = [op.step, *sizes_of(op.body.block.args[: op.carried])]
        step = 0
        while condition[0].item() if condition else step < self.sizes.evaluate(op.trips):
            with self.sizes.within(op.body.block):
                self.sizes.settle(stated, [step, *_dimensions(carried)], origin(op))
                yielded = interpreter.run_ssacfg_region(op.body, carried + captured)
            condition, carried = yielded[: op.TESTS], yielded[op.TESTS :]
            step += 1
        stated = [op.trips, *sizes_of(op.results)]
        self.sizes.settle(stated, [step, *_dimensions(carried)], origin(op))
        return carried
