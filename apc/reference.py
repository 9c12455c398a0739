"""A model on the NumPy interpreter: the slow judge of compiled code, never its fallback."""

import os
from collections.abc import Mapping
from pathlib import Path

from xdsl.context import Context

from ap_dialects.interpreter import interpret
from ap_dialects.program import input_names, main_of
from ap_dialects.tensors import Array
from ap_passes.pipelines import to_primitives
from apc.compiler import public_errors
from apc.frontend.importer import import_model
from apc.model_files import find_graph


class Reference:
    def __init__(self, model: str | os.PathLike[str]) -> None:
        with public_errors():
            self.module = import_model(find_graph(Path(model)))
            for step in to_primitives():
                step.apply(Context(), self.module)

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        return interpret(self.module, [feed[name] for name in input_names(main_of(self.module))])
