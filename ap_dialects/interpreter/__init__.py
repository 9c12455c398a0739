"""Runs IR on NumPy. It folds constants, and is the reference for compiled code."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter
from xdsl.ir import Operation
from xdsl.utils.exceptions import InterpretationError

from ap_dialects.expr.evaluation import evaluate
from ap_dialects.interpreter.control import ControlFunctions, Sizes, check_relation
from ap_dialects.interpreter.primitives import PrimitiveFunctions
from ap_dialects.program import main_of, squeezed_axes
from ap_dialects.shape_manager import Condition, ShapeManager
from ap_dialects.tensors import Array, shape_of


def make_interpreter(
    module: ModuleOp, sizes: Mapping[str, int], conditions: Mapping[Condition, str] = {}
) -> Interpreter:
    # This package imports thirty of xDSL's dialects, which a compile should not wait for.
    from xdsl.interpreters.func import FuncFunctions

    interpreter = Interpreter(module)
    sizes = dict(sizes)  # control flow adds the data-dependent ones, and the primitives see them
    interpreter.register_implementations(FuncFunctions())
    interpreter.register_implementations(ControlFunctions(Sizes(sizes, conditions)))
    interpreter.register_implementations(PrimitiveFunctions(sizes))
    return interpreter


_STATIC = Interpreter(ModuleOp([]))
_STATIC.register_implementations(PrimitiveFunctions({}))


def fold(op: Operation, operands: Sequence[Array]) -> Array:
    """The result of a primitive whose shapes are static."""
    return _STATIC.run_op(op, tuple(operands))[0]


def bind_sizes(module: ModuleOp, shapes: ShapeManager, inputs: Sequence[Array]) -> dict[str, int]:
    """The value of each symbol. Raises if the inputs do not meet the module's conditions."""
    sizes: dict[str, int] = {}
    pairs = list(zip(map(shape_of, main_of(module).args), inputs, strict=True))
    for shape, array in pairs:
        for size, actual in zip(shape, array.shape, strict=False):
            if size.atom is not None and size.atom.kind == "symbol":
                sizes.setdefault(size.atom, actual)
    for name, value in shapes.definitions.items():
        sizes[name] = int(evaluate(value, sizes))
    for shape, array in pairs:
        if len(shape) != array.ndim or tuple(evaluate(s, sizes) for s in shape) != array.shape:
            raise InterpretationError(f"an input has the shape {array.shape}, not {shape}")
    for (left, relation, right), source in shapes.conditions.items():
        if shapes.data_dependent.isdisjoint(left.symbols | right.symbols):
            a, b = evaluate(left, sizes), evaluate(right, sizes)
            check_relation(a, relation, b, f"{source} needs {a} {relation} {b}")
    return sizes


def interpret(module: ModuleOp, inputs: Sequence[Array]) -> list[Array]:
    """Run a module of primitives or fusions."""
    shapes = ShapeManager.load(module)
    interpreter = make_interpreter(module, bind_sizes(module, shapes, inputs), shapes.conditions)
    outputs = interpreter.call_op(main_of(module), tuple(inputs))
    pairs = zip(outputs, squeezed_axes(main_of(module)), strict=True)
    return [_squeezed(output, axes) for output, axes in pairs]


def _squeezed(output: Array, axes: Sequence[int]) -> Array:
    """A contiguous copy, without those of the axes that have size 1."""
    return np.array(output, order="C").squeeze(tuple(a for a in axes if output.shape[a] == 1))
