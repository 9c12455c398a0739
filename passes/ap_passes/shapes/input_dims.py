"""The user's say about the sizes of a model's inputs."""

from collections.abc import Iterable

from xdsl.dialects.func import FuncOp

from ap_dialects.errors import InvalidProgram, blamed_on
from ap_dialects.expr import Expr, expr, symbol
from ap_dialects.program import input_names
from ap_dialects.shape import check_label
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import format_shape, shape_of


def apply_dims(main: FuncOp, shapes: ShapeManager, options: Iterable[str]) -> None:
    """Each option is `input=size,size,...`. A word names a size and ties it to all others of that
    name, a number fixes it, and `?` leaves it alone."""
    inputs = dict(zip(input_names(main), main.args, strict=True))
    named = {label: symbol(name) for name, label in shapes.names.items()}
    for option in options:
        name, equals, listed = option.rpartition("=")
        origin = f"the option dims '{option}'"
        words = listed.replace(",", " ").split()
        with blamed_on(origin):
            if not equals or name not in inputs:
                raise InvalidProgram(f"expected INPUT=SIZE,..., for one of {', '.join(inputs)}")
            shape = shape_of(inputs[name])
            if len(words) != len(shape):
                raise InvalidProgram(f"the input has {len(shape)} axes: {format_shape(shape)}")
            for size, word in zip(shape, words, strict=True):
                if word.isdecimal():
                    shapes.require_equal(size, expr(int(word)), origin)
                elif word != "?":
                    check_label(word)
                    shapes.require_equal(size, named.setdefault(word, size), origin)
                    _name(shapes, size, word)


def _name(shapes: ShapeManager, size: Expr, label: str) -> None:
    if (root := shapes.root(size).atom) in shapes.minimum:
        shapes.names.setdefault(str(root), label)
