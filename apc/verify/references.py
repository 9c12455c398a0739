"""What a compiled model is compared with: Paddle, or the interpreter."""

from importlib.util import find_spec
from pathlib import Path
from typing import TypeGuard

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import InterpretationError

from ap_dialects.program import main_of, state_results
from ap_dialects.tensors import Array
from apc.frontend.files.model_files import combined_weights, has_separate_weights
from apc.reference import Reference
from apc.runtime.errors import UnsupportedError
from apc.verify.paddle_reference import PaddleFailure, run_in_child
from apc.verify.report import ReferenceName


def is_paddle_model(source: Path | ModuleOp) -> TypeGuard[Path]:
    return isinstance(source, Path) and source.suffix.lower() != ".mlir"


def has_paddle() -> bool:
    return find_spec("paddle") is not None


def reference_outputs(
    reference: ReferenceName, source: Path | ModuleOp, feed: dict[str, Array], runs: int
) -> list[list[Array]]:
    """The outputs of each run."""
    if reference == "paddle":
        return _from_paddle(source, feed, runs)
    return _from_interpreter(source, feed, runs)


def _from_interpreter(
    source: Path | ModuleOp, feed: dict[str, Array], runs: int
) -> list[list[Array]]:
    interpreter = Reference(source)
    try:
        if not state_results(main_of(interpreter.module)):
            return [interpreter.run(feed)] * runs  # it is slow, and gives the same each time
        return [interpreter.run(feed) for _ in range(runs)]
    except InterpretationError as error:
        raise UnsupportedError(f"the interpreter cannot run the model: {error}") from None


def _from_paddle(source: Path | ModuleOp, feed: dict[str, Array], runs: int) -> list[list[Array]]:
    if not is_paddle_model(source):
        raise UnsupportedError("Paddle cannot run IR, so compare it with the interpreter")
    if not has_paddle():
        raise UnsupportedError("Paddle is not installed; its package is paddlepaddle")
    model = source.parent if has_separate_weights(source) else source
    try:
        return run_in_child(model, combined_weights(source), feed, runs)
    except PaddleFailure as failure:
        raise UnsupportedError(f"Paddle cannot run the model: {failure}") from None
