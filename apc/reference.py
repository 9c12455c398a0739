"""A model on the NumPy interpreter: the slow judge of compiled code, never its fallback."""

import os
from collections.abc import Mapping

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ap_dialects.interpreter import interpret
from ap_dialects.program import input_names, main_of
from ap_dialects.tensors import Array
from ap_passes.decompose.decomposer import DecomposePass
from ap_passes.shapes.inference import InferShapesPass
from apc.compiler import public_errors
from apc.modules import load_module


class Reference:
    """Takes what `apc.compile` does, at any level from `pd_op` to fusions with index programs. A
    Paddle op means what its general decomposition does."""

    def __init__(self, model: str | os.PathLike[str] | ModuleOp) -> None:
        with public_errors():
            self.module = load_module(model)
            for step in (InferShapesPass(), DecomposePass("general")):
                step.apply(Context(), self.module)

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        return interpret(self.module, [feed[name] for name in input_names(main_of(self.module))])
