"""The pass that replaces Paddle's ops by primitives."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported, blamed_on, unknown_name
from ap_dialects.pd_op.base import PaddleOp
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import blamed_on_line, location_of, origin
from ap_passes.decompose.registry import DECOMPOSITIONS, trace
from ap_passes.extensions import TARGETS
from ap_passes.support.rewriting import rewrite
from ap_passes.tracing.contents import Contents
from ap_passes.tracing.tensor import Tracer


def as_constant(parameter: pd_op.ParameterOp) -> ap.ConstantOp:
    return ap.ConstantOp.create(
        result_types=parameter.result_types,
        properties={"value": parameter.value},
        location=parameter.location,
    )


@dataclass
class Decompose(RewritePattern):
    shapes: ShapeManager
    target: str
    keep: Collection[str] = ()
    _scopes: dict[Block, tuple[ShapeManager, Contents]] = field(
        default_factory=dict[Block, tuple[ShapeManager, Contents]]
    )

    def scope(self, block: Block) -> tuple[ShapeManager, Contents]:
        """What is known in a block."""
        if block not in self._scopes:
            shapes = self.shapes
            contents = Contents()
            op = block.parent_op()
            if isinstance(op, ap.ControlOp):
                outer_shapes, outer_contents = self.scope(cast(Block, op.parent))
                shapes = outer_shapes.within(block)
                for argument, value in op.captures(block):
                    contents.inherit(argument, outer_contents, value)
            self._scopes[block] = shapes, contents
        return self._scopes[block]

    def save(self, module: ModuleOp) -> None:
        self.shapes.save(module)
        for block, (shapes, _) in self._scopes.items():
            if shapes is not self.shapes:
                shapes.save_within(block)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, pd_op.ParameterOp):
            rewriter.replace(op, as_constant(op))
        elif isinstance(op, PaddleOp):
            with blamed_on_line(op):
                self._decompose(op, rewriter)

    def _decompose(self, op: PaddleOp, rewriter: PatternRewriter) -> None:
        if op.name in self.keep:
            if op.found:
                raise Unsupported(f"{origin(op)} finds sizes in its data, and cannot be kept whole")
            return
        made: list[Operation] = []
        shapes, contents = self.scope(cast(Block, op.parent))
        tracer = Tracer(shapes, contents, location_of(op), made.append, op.found)
        values = trace(tracer, type(op), op.arguments, op.settings, self.target)
        if values is None:
            for unused in made:
                unused.drop_all_references()
            return
        if tuple(value.type for value in values) != op.result_types:
            actual = ", ".join(str(value.type) for value in values)
            declared = ", ".join(map(str, op.result_types))
            raise InvalidProgram(
                f"{origin(op)} is declared as {declared}, but decomposes to {actual}"
            )
        rewriter.replace(op, made, values)


def decompose(
    module: ModuleOp, target: str, keep: Collection[str] = (), *, into_fusions: bool = False
) -> None:
    pattern = Decompose(ShapeManager.load(module), target, keep)
    rewrite(module, [pattern], into_fusions=into_fusions)
    pattern.save(module)


@dataclass(frozen=True)
class DecomposePass(ModulePass):
    """Replace each op that has a decomposition for the target, or a general one, by primitives."""

    name = "ap-decompose"
    target: str = "cpu"
    """`cpu`, `gpu`, or `general` for only the general rules."""
    keep: tuple[str, ...] = ()
    """Ops to leave whole, such as `softmax` or `"pd_op.softmax"`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        targets = (*TARGETS, "general")
        if self.target not in targets:
            raise unknown_name("target", self.target, targets)
        keep = {name if "." in name else f"pd_op.{name}" for name in self.keep}
        decomposed = {kind.name for kind, _ in DECOMPOSITIONS}
        if unknown := keep - decomposed:
            known = [name.removeprefix("pd_op.") for name in decomposed]
            with blamed_on(f"{min(unknown)} cannot be kept whole"):
                raise unknown_name("decomposed op", min(unknown).removeprefix("pd_op."), known)
        decompose(op, self.target, keep)
