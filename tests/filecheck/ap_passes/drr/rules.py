"""Rules for the tests beside this file."""

from ap_dialects import ap, index, pd_op
from ap_passes.drr import Rule, require


class Silu(Rule):
    def source(self, o, t):
        t.gate = o.sigmoid.native(pd_op.SigmoidOp, t.x)
        t.y = o.multiply.commutative(pd_op.MultiplyOp, t.x, t.gate)

    def result(self, o, t):
        t.y = o.silu.build(pd_op.SiluOp, t.x)


class MergeSums(Rule):
    def source(self, o, t):
        t.inner = o.first.native(ap.ReduceOp, t.x, combiner="add")
        t.y = o.second.native(ap.ReduceOp, t.inner, combiner="add")

    def result(self, o, t):
        t.y = o.both.build(
            ap.ReduceOp, t.x, combiner="add", axes=lambda m: {*m.first.axes, *m.second.axes}
        )


class TimesOne(Rule):
    def source(self, o, t):
        t.factor = o.constant.native(index.ConstantOp)
        t.product = o.multiply.commutative(index.MulOp, t.i, t.factor)

    def constraint(self, match):
        return require(match.constant.value.value.data == 1, "the factor is not 1")

    def result(self, o, t):
        t.product = t.i
