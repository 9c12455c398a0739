"""A model on the NumPy interpreter: the reference for compiled code, never its fallback."""

import os
from collections.abc import Mapping

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ap_dialects import ap
from ap_dialects.interpreter import interpret
from ap_dialects.program import initial_state, input_names, main_of
from ap_dialects.tensors import Array
from ap_dialects.weights import FileAttr, contents_attr
from ap_passes.decompose.decomposer import decompose
from ap_passes.shapes.inference import InferShapesPass
from apc.driver.compiler import public_errors
from apc.modules import load_module
from apc.runtime.state import State


class Reference:
    """Takes what `apc.compile` does, at any level from `pd_op` to fusions with index programs. A
    Paddle op means what its general decomposition does. It keeps state as a session does."""

    def __init__(self, model: str | os.PathLike[str] | ModuleOp) -> None:
        with public_errors():
            self.module = load_module(model)
            InferShapesPass().apply(Context(), self.module)
            decompose(self.module, "general", into_fusions=True)
            _read_weights(self.module)
            self._state = State(initial_state(main_of(self.module)))

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        return self._state.advance(self._interpret, feed)

    def reset(self) -> None:
        self._state.reset()

    def _interpret(self, feed: Mapping[str, Array]) -> list[Array]:
        return interpret(self.module, [feed[name] for name in input_names(main_of(self.module))])


def _read_weights(module: ModuleOp) -> None:
    """So that runs do not depend on the model's files."""
    for op in module.walk():
        if isinstance(op, ap.ConstantOp) and isinstance(op.value, FileAttr):
            op.value = contents_attr(op.read())
