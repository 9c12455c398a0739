"""Running rewrite patterns."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from ap_dialects import ap
from ap_dialects.expr.indexing import Index, Shape, compose_if_light
from ap_dialects.index import ProgramOp
from ap_dialects.program import main_of, return_of

_MAX_RETURNED = 64
_ERASED_IF_DEAD = (ap.Primitive, ap.AppendOp)
_FUSED_REGIONS = (ap.FusionOp, ProgramOp)


def is_fused(op: Operation) -> bool:
    """Whether an op is inside an `ap.fusion`, or inside one of its index programs."""
    region = op.parent and op.parent.parent
    return region is not None and isinstance(region.parent, _FUSED_REGIONS)


class _PatternFailed(BaseException):
    """Carries an error past xDSL's walker, which would print the whole module into it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _FirstThatApplies(RewritePattern):
    def __init__(self, patterns: Iterable[RewritePattern], into_fusions: bool) -> None:
        self.patterns = list(patterns)
        self.into_fusions = into_fusions

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not self.into_fusions and is_fused(op):
            return
        if isinstance(op, _ERASED_IF_DEAD) and op.results[0].first_use is None:
            rewriter.erase(op)
            op.properties.clear()  # or its weights would wait for the cycle collector
            return
        try:
            for pattern in self.patterns:
                pattern.match_and_rewrite(op, rewriter)
                if rewriter.has_done_action:
                    return
        except Exception as error:
            raise _PatternFailed(error) from None


@contextmanager
def _short_returns(main: FuncOp) -> Generator[None]:
    """xDSL copies all of an op's operands to change one, which is quadratic for a return of
    thousands. So for a while that is several returns."""
    end = return_of(main)
    starts = range(_MAX_RETURNED, len(end.operands), _MAX_RETURNED)
    more = [ReturnOp(*end.operands[start : start + _MAX_RETURNED]) for start in starts]
    if not more:
        yield
        return
    end.operands = end.operands[:_MAX_RETURNED]
    main.body.block.add_ops(more)
    try:
        yield
    finally:
        end.operands = [value for part in (end, *more) for value in part.operands]
        for part in more:
            main.body.block.erase_op(part)


def rewrite(
    module: ModuleOp,
    patterns: Iterable[RewritePattern],
    *,
    reverse: bool = False,
    once: bool = False,
    into_fusions: bool = False,
) -> None:
    """Apply patterns to `main` until none applies, or in one sweep. Dead primitives go.
    What is already fused is left alone, unless `into_fusions` is set."""
    main = main_of(module)
    walker = PatternRewriteWalker(
        _FirstThatApplies(patterns, into_fusions), apply_recursively=not once, walk_reverse=reverse
    )
    try:
        with _short_returns(main):
            walker.rewrite_region(main.body)
    except _PatternFailed as failure:
        raise failure.error from failure.error.__cause__


def emit(rewriter: PatternRewriter, op: ap.Primitive, like: Operation | None = None) -> SSAValue:
    """Insert an op, which takes the location of `like` if it has none."""
    if like is not None and isinstance(op.location, UnknownLoc):
        op.location = like.location
    return rewriter.insert(op).results[0]


def emit_view(rewriter: PatternRewriter, source: SSAValue, index: Index, shape: Shape) -> SSAValue:
    """Insert a view, composed with the view that it is of unless that would be too heavy."""
    inner = source.owner
    if isinstance(inner, ap.ViewOp):
        composed = compose_if_light(inner.index, index, shape)
        if composed is not None:
            source = inner.source
            index = composed
    view = ap.ViewOp(source, index, shape)
    if view.is_identity:
        view.drop_all_references()
        return source
    return emit(rewriter, view)


def users(value: SSAValue) -> list[Operation]:
    return list(dict.fromkeys(use.operation for use in value.uses))
