"""The steps from a derived index program to arithmetic, each as a pass.

`ap-derive-indices` takes all four at once, through the same functions, unless it is `stepwise`.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ap_dialects import ap, index
from ap_dialects.expr import maximum
from ap_dialects.expr.indexing import Shape, offset_of, simplified
from ap_dialects.index.translation import (
    Access,
    read_access,
    read_program,
    write_program,
    write_steps,
)
from ap_dialects.program import main_of


def _space(program: index.ProgramOp) -> Shape | None:
    """Bounds for the coordinates at which the program's users evaluate it."""
    spaces = [
        u.operation.space for u in program.result.uses if isinstance(u.operation, ap.IndexedOp)
    ]
    return tuple(maximum(*sizes) for sizes in zip(*spaces, strict=True)) if spaces else None


@dataclass(frozen=True)
class _StepPass(ModulePass):
    def restate(self, program: index.ProgramOp, space: Shape) -> index.ProgramOp | None:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in [p for p in main_of(op).walk() if isinstance(p, index.ProgramOp)]:
            space = _space(program)
            new = None if space is None else self.restate(program, space)
            if new is not None:
                Rewriter.replace_op(program, new)


def _has_steps(program: index.ProgramOp) -> bool:
    return any(isinstance(op, index.StepOp) for op in program.body.ops)


@dataclass(frozen=True)
class ComposeIndicesPass(_StepPass):
    """Compose each index program's chain of maps into one map."""

    name = "ap-compose-indices"

    def restate(self, program: index.ProgramOp, space: Shape) -> index.ProgramOp | None:
        return write_steps(read_access(program), len(space)) if _has_steps(program) else None


@dataclass(frozen=True)
class SimplifyIndicesPass(_StepPass):
    """Remove from index programs the divisions, remainders and extrema that the ranges of their
    coordinates decide."""

    name = "ap-simplify-indices"

    def restate(self, program: index.ProgramOp, space: Shape) -> index.ProgramOp:
        [composed], source = read_access(program)
        simple = simplified(composed, space)
        if _has_steps(program):
            return write_steps(Access((simple,), source), len(space))
        return write_program(simple[0], space)


@dataclass(frozen=True)
class FlattenIndicesPass(_StepPass):
    """Turn each index into a row-major offset, with symbolic strides."""

    name = "ap-flatten-indices"

    def restate(self, program: index.ProgramOp, space: Shape) -> index.ProgramOp | None:
        [composed], source = read_access(program)
        if source is None:
            return None
        return write_steps(Access(((offset_of(composed, source, space),),)), len(space))


@dataclass(frozen=True)
class TranslateIndicesPass(_StepPass):
    """Write each index program as `index` arithmetic, unsigned where the ranges allow."""

    name = "ap-translate-indices"

    def restate(self, program: index.ProgramOp, space: Shape) -> index.ProgramOp | None:
        return write_program(read_program(program), space) if _has_steps(program) else None
