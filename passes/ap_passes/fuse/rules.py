"""The compiler's fusions."""

from ap_dialects import ap
from ap_dialects.pd_op.base import PaddleOp
from ap_dialects.tensors import shape_of
from ap_passes.drr import Match, Ops, Rule, Values, Verdict, require
from ap_passes.drr.sweeps import Sweep
from ap_passes.fuse.policies import Epilogue, WithinRows, keeps_channels_together, moves_only


class Attention(Rule):
    """Two batched matmuls with row-wise work between them. The scores never reach memory."""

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
        if not batched:
            return "a matmul with shared weights has a better schedule"
        normalises = any(isinstance(op, ap.ReduceOp) for op in match.softmax)
        return require(normalises, "the rows are not normalised")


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


class SortOrScan(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.x = o.prologue.optional_packed(*t.inputs)
        t.ordered = o.along.native(ap.SortOp | ap.ScanOp, t.x)
        t.results = o.epilogue.optional_packed(t.ordered, *t.extras, downstream=Epilogue)


class Search(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.bounds = o.for_bounds.optional_packed(*t.tables, upstream=moves_only)
        t.keys = o.prologue.optional_packed(*t.inputs)
        t.positions = o.search.native(ap.SearchOp, t.bounds, t.keys)
        t.results = o.epilogue.optional_packed(t.positions, *t.extras, downstream=Epilogue)


class Scatter(Rule):
    """It has no epilogue, since no element is final before the last update."""

    def source(self, o: Ops, t: Values) -> None:
        t.operands = o.prologue.optional_packed(*t.inputs)
        t.result = o.scatter.native(ap.ScatterOp, *t.operands)


class TrivialChain(Rule):
    def source(self, o: Ops, t: Values) -> None:
        trivial = ap.ElementwiseOp | ap.ViewOp | ap.ConcatOp | ap.SplatOp | ap.IotaOp
        t.operands = o.chain.optional_packed(*t.inputs)
        t.result = o.last.native(trivial, *t.operands)


class Lookup(Rule):
    def source(self, o: Ops, t: Values) -> None:
        t.positions = o.chain.optional_packed(*t.inputs)
        t.result = o.gather.native(ap.GatherOp, t.table, t.positions)


class KeptOp(Rule):
    """An op that was not decomposed, for a schedule of the user's."""

    def source(self, o: Ops, t: Values) -> None:
        t.operands = o.prologue.optional_packed(*t.inputs, upstream=moves_only)
        t.result = o.kept.native(PaddleOp, *t.operands)
        t.results = o.epilogue.optional_packed(t.result, *t.extras, downstream=Epilogue)


class LoneAnchor(Rule):
    """A primitive whose own rule is switched off."""

    def source(self, o: Ops, t: Values) -> None:
        t.result = o.anchor.native(ap.AnchorOp, *t.operands)


SWEEPS = (
    Sweep((Attention,)),
    Sweep((Reduction,)),
    # In program order, so that an epilogue has first pick of the ops before the next anchor.
    Sweep((Matmul, Depthwise, Convolution, Pooling, SortOrScan, Search, Scatter)),
    Sweep((KeptOp, LoneAnchor)),
    Sweep((TrivialChain, Lookup), reverse=True),
)
