"""Fusions for the anchors that no other rule has taken."""

from ap_dialects import ap
from ap_dialects.pd_op.base import PaddleOp
from ap_passes.drr import Ops, Rule, Values
from ap_passes.fuse.policies import Epilogue, moves_only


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
