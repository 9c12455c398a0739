"""The compiler's fusions, and the pass that applies them."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ap_dialects import ap
from ap_dialects.indexing import identity
from ap_dialects.tensors import shape_of
from ap_passes.drr import Match, Ops, Rule, Values, Verdict, require
from ap_passes.fuse.policies import Epilogue, WithinRows, keeps_channels_together, moves_only
from ap_passes.rewriting import emit, rewrite


class Attention(Rule):
    """Two batched products with row-wise work between them. The scores never reach memory."""

    def source(self, o: Ops, t: Values) -> None:
        t.q = o.queries.optional_packed(*t.for_q)
        t.k = o.keys.optional_packed(*t.for_k)
        t.scores = o.first.native(ap.MatmulOp, t.q, t.k)
        t.weights = o.softmax.packed(t.scores, *t.masks, downstream=WithinRows)
        t.v = o.values.optional_packed(*t.for_v)
        t.mixed = o.second.native(ap.MatmulOp, t.weights, t.v)
        t.results = o.epilogue.optional_packed(t.mixed, *t.extras, downstream=Epilogue)

    def constraint(self, match: Match) -> Verdict:
        batched = min(len(shape_of(match.k)), len(shape_of(match.v))) > 2
        return require(batched, "a product with shared weights has a better schedule") or require(
            any(isinstance(op, ap.ReduceOp) for op in match.softmax), "the rows are not normalised"
        )


class Reduction(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.x = o.prologue.optional_packed(*t.inputs)
        t.reduced = o.reduce.native(ap.ReduceOp, t.x)
        t.results = o.epilogue.optional_packed(t.reduced, *t.extras, downstream=Epilogue)


class Matmul(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.a = o.left.optional_packed(*t.for_a)
        t.b = o.right.optional_packed(*t.for_b)
        t.product = o.matmul.native(ap.MatmulOp, t.a, t.b)
        t.results = o.epilogue.optional_packed(t.product, *t.extras, downstream=Epilogue)


class Depthwise(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.x = o.prologue.optional_packed(*t.inputs, upstream=keeps_channels_together)
        t.sums = o.conv.native(ap.ConvOp, t.x, t.filter)
        t.results = o.epilogue.optional_packed(t.sums, *t.extras, downstream=Epilogue)

    def constraint(self, match: Match) -> Verdict:
        return require(match.conv.is_depthwise, "it mixes channels")


class Convolution(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.x = o.prologue.optional_packed(*t.inputs, upstream=moves_only)
        t.sums = o.conv.native(ap.ConvOp, t.x, t.filter)
        t.results = o.epilogue.optional_packed(t.sums, *t.extras, downstream=Epilogue)


class Pooling(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.x = o.prologue.optional_packed(*t.inputs, upstream=keeps_channels_together)
        t.pooled = o.window.native(ap.WindowOp, t.x)
        t.results = o.epilogue.optional_packed(t.pooled, *t.extras, downstream=Epilogue)


class TrivialChain(Rule):
    def source(self, o: Ops, t: Values) -> None:
        trivial = ap.ElementwiseOp | ap.ViewOp | ap.ConcatOp | ap.SplatOp | ap.IotaOp
        t.operands = o.chain.optional_packed(*t.inputs)
        t.result = o.last.native(trivial, *t.operands)


class Lookup(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.positions = o.chain.optional_packed(*t.inputs)
        t.result = o.gather.native(ap.GatherOp, t.table, t.positions)


class CopyOutputs(RewritePattern):
    """Each output needs a kernel that writes it, also if it is an input, a constant or a repeat."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReturnOp, rewriter: PatternRewriter) -> None:
        for number, value in enumerate(op.operands):
            written = isinstance(value.owner, ap.FusionOp) and value not in op.operands[:number]
            if not written and (value in op.operands[:number] or not _is_computed(value.owner)):
                shape = shape_of(value)
                op.operands[number] = emit(rewriter, ap.ViewOp(value, identity(shape), shape))


def _is_computed(op: object) -> bool:
    return isinstance(op, ap.Primitive) and not isinstance(op, ap.ConstantOp)


@dataclass(frozen=True)
class FusePass(ModulePass):
    """Group primitives into `ap.fusion` regions: attention first, then reductions, then products
    and windows with their epilogues, and last the chains of trivial ops that are left."""

    name = "ap-fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, [CopyOutputs(), Attention()], once=True)
        rewrite(op, [Reduction()], once=True)
        rewrite(op, [Matmul(), Depthwise(), Convolution(), Pooling()], once=True)
        rewrite(op, [TrivialChain(), Lookup()], once=True, reverse=True)
