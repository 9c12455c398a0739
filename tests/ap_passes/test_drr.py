"""Writing DRR rules. What the built-in ones do is in tests/filecheck."""

import re

import pytest
from xdsl.context import Context

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.program import main_of
from ap_passes.drr import MalformedRule, Rule, register, require
from ap_passes.rule_passes import FusePass, RewritePass
from ap_passes.support.rewriting import rewrite
from apc.modules import parse_module

pytestmark = pytest.mark.usefixtures("own_registrations")


def program(body, *results):
    """Of `%x`, `%y` and `%z`. A line without a type has theirs."""
    vector = "tensor<4xf32>"
    lines = [line if "tensor<" in line else f"{line} : {vector}" for line in body.split(";")]
    types, newline = ", ".join([vector] * len(results)), "\n"
    return parse_module(
        f"""func.func @main(%x: {vector}, %y: {vector}, %z: {vector}) -> ({types}) {{
          {newline.join(lines)}
          func.return {", ".join(results)} : {types}
        }}"""
    )


def ops(module):
    module.verify()
    return [op.name.partition(".")[2] for op in main_of(module).body.walk()][:-1]


def explained(rule, module):
    lines = []
    rewrite(module, [rule(explain=lines.append)])
    return "\n".join(lines)


class Factor(Rule):
    """a * b + a * c, whose second product is found as a producer."""

    def source(self, o, t):
        t.left = o.first.commutative(ap.MulOp, t.a, t.b)
        t.right = o.second.commutative(ap.MulOp, t.a, t.c)
        t.total = o.add.native(ap.AddOp, t.left, t.right)

    def result(self, o, t):
        t.total = o.product.build(ap.MulOp, t.a, o.sum.build(ap.AddOp, t.b, t.c))


@pytest.mark.parametrize("first", ["%x, %y", "%y, %x"])
@pytest.mark.parametrize("second", ["%x, %z", "%z, %x"])
def test_the_search_backtracks_over_commutative_operands(first, second):
    module = program(f"%p = ap.mul {first}; %q = ap.mul {second}; %s = ap.add %p, %q", "%s")
    rewrite(module, [Factor()])
    assert ops(module) == ["add", "mul"]
    add, mul, _ = (main := main_of(module)).body.ops
    assert (tuple(add.operands), mul.operands[0]) == (main.args[1:], main.args[0])


def test_two_nodes_never_match_one_op():
    module = program("%p = ap.mul %x, %y; %s = ap.add %p, %p", "%s")
    assert "stopped at" in explained(Factor, module)
    assert ops(module) == ["mul", "add"]


class SwapSiblings(Rule):
    """Two results, from ops that share only an operand."""

    def source(self, o, t):
        t.s = o.sin.native(ap.SinOp, t.x)
        t.c = o.cos.native(ap.CosOp, t.x)

    def result(self, o, t):
        t.s = o.exp.build(ap.ExpOp, t.x)
        t.c = o.log.build(ap.LogOp, t.x)


def test_several_values_are_replaced_at_once():
    module = program("%s = ap.sin %x; %t = ap.tanh %x; %c = ap.cos %x", "%s", "%c", "%t")
    rewrite(module, [SwapSiblings()])
    assert ops(module) == ["tanh", "exp", "log"]


def test_a_user_between_the_matched_ops_stops_the_rule():
    module = program("%s = ap.sin %x; %t = ap.tanh %s; %c = ap.cos %x", "%t", "%c")
    assert "at s: the value is used outside before the match ends" in explained(
        SwapSiblings, module
    )
    assert ops(module) == ["sin", "tanh", "cos"]


def test_a_result_never_reads_what_it_replaces():
    class Reorder(Rule):
        def source(self, o, t):
            t.e = o.exp.native(ap.ExpOp, t.a)
            t.s = o.sub.native(ap.SubOp, t.e, t.b)

        def result(self, o, t):
            t.e = o.log.build(ap.LogOp, t.b)
            t.s = o.abs.build(ap.AbsOp, t.a)

    module = program("%e = ap.exp %x; %s = ap.sub %e, %e", "%s", "%e")
    assert "at b: the result reads it, but it depends on" in explained(Reorder, module)
    assert ops(module) == ["exp", "sub"]


def test_an_op_with_several_results_is_unpacked():
    class Rejoin(Rule):
        def source(self, o, t):
            t.low, t.high = o.split.native(pd_op.SplitWithNumOp, t.x, t.axis, num=2).unpack(2)
            t.y = o.concat.native(pd_op.ConcatOp, t.low, t.high, t.axis)

        def result(self, o, t):
            t.y = t.x

    split = """%axis = pd_op.full_int_array() {value = [0]} : tensor<1xi64>;
        %a, %b = pd_op.split_with_num(%x, %axis) {num = 2} : tensor<2xf32>, tensor<2xf32>;"""
    rewrite(module := program(f"{split} %r = pd_op.concat([%a, %b], %axis)", "%r"), [Rejoin()])
    assert ops(module) == ["full_int_array"]
    module = program(f"{split} %r = pd_op.concat([%b, %a], %axis)", "%r")
    assert "low->pd_op.concat[concat]: the operand is another value" in explained(Rejoin, module)


def test_paddle_ops_are_built_with_inferred_types_and_packed_operands():
    class SumOfPowers(Rule):
        def source(self, o, t):
            t.sum = o.add.native(pd_op.AddNOp, *t.terms)
            t.y = o.pow.native(pd_op.PowOp, t.sum, y=lambda exponent: exponent > 2)

        def result(self, o, t):
            total = o.again.build(pd_op.AddNOp, *t.terms)
            t.y = o.half.build(
                pd_op.PowOp,
                o.square.build(pd_op.SquareOp, total),
                y=lambda m: m.pow.settings["y"] / 2,
            )

    module = program("%s = pd_op.add_n([%x, %y, %z]); %p = pd_op.pow(%s) {y = 8.0}", "%p")
    assert explained(SumOfPowers, module).endswith("the op is pd_op.square")
    assert ops(module) == ["add_n", "square", "pow"]
    add, _, power, _ = main_of(module).body.ops
    assert (len(add.operands), power.settings) == (3, {"y": 4.0})


def test_a_packed_op_needs_a_region_and_an_optional_one_does_not():
    class Needed(Rule):
        def source(self, o, t):
            t.e = o.exp.native(ap.ExpOp, t.x)
            t.out = o.rest.packed(t.e, *t.extras)

        def constraint(self, match):
            return require(len(match.extras) == 2, f"it has {len(match.extras)} extras")

    class Optional(Rule):
        def source(self, o, t):
            t.e = o.exp.native(ap.ExpOp, t.x)
            t.out = o.rest.optional_packed(t.e, *t.extras)

    assert "packed[rest]: there is no trivial op" in explained(
        Needed, program("%e = ap.exp %x", "%e")
    )
    assert "matched" in explained(Optional, program("%e = ap.exp %x", "%e"))
    module = program("%e = ap.exp %x; %a = ap.add %y, %e; %b = ap.mul %a, %z", "%b")
    assert "matched" in explained(Needed, module)
    assert ops(module) == ["fusion", "exp", "add", "mul", "yield"]


def replacing_exp(name, kind, priority):
    def source(self, o, t):
        t.y = o.exp.native(ap.ExpOp, t.x)

    def result(self, o, t):
        t.y = o.new.build(kind, t.x)

    return type(name, (Rule,), {"source": source, "result": result, "priority": priority})


@pytest.mark.parametrize(("disable", "expected"), [((), "cos"), (("High",), "sin")])
def test_the_higher_priority_wins_unless_it_is_switched_off(disable, expected):
    register(replacing_exp("Low", ap.SinOp, 0))
    register(replacing_exp("High", ap.CosOp, 5))
    RewritePass(disable=disable).apply(Context(), module := program("%e = ap.exp %x", "%e"))
    assert ops(module) == [expected]


@pytest.mark.parametrize(("level", "fusions"), [(0, 2), (-1, 1)])
def test_an_outside_fusion_precedes_the_built_in_ones_unless_its_priority_is_lower(level, fusions):
    @register
    class ExpAlone(Rule):
        priority = level

        def source(self, o, t):
            t.y = o.exp.native(ap.ExpOp, t.x)

    FusePass().apply(Context(), module := program("%e = ap.exp %x; %a = ap.add %e, %y", "%a"))
    assert ops(module).count("fusion") == fusions


def test_a_result_of_another_type_is_a_short_error():
    rule = replacing_exp("Compare", lambda x: ap.LessOp(x, x), 0)
    with pytest.raises(InvalidProgram) as caught:
        rewrite(program("%e = ap.exp %x", "%e"), [rule()])
    assert str(caught.value) == "the rule Compare: y is tensor<4xf32>, not tensor<4xi1>"
    assert not hasattr(caught.value, "__notes__")


EXP = "t.y = o.exp.native(ap.ExpOp, t.x)"


@pytest.mark.parametrize(
    ("source", "result", "message"),
    [
        ("t.y = o.all.packed(*t.xs)", None, "needs a native op"),
        (f"{EXP}; t.z = o.exp.native(ap.ExpOp, t.y)", None, "exp is defined twice"),
        (
            f"{EXP}; t.x = o.log.native(ap.LogOp, t.w)",
            None,
            "x is used before the op that makes it",
        ),
        (f"{EXP}; t.z = o.log.native(ap.LogOp, t.w)", None, "ap.log[log] is not connected"),
        (f"{EXP}; o.idle", None, "idle must be native or packed"),
        (f"{EXP}; t.z = o.rest.packed(t.y, t.x)", None, "more than one plain input"),
        ("t.y = o.add.native(ap.AddOp, *t.xs, t.x)", None, "only the last input"),
        ("t.y = o.add.native(ap.AddOp, t.x, 1)", None, "not a value of the pattern"),
        ("t.y = o.pow.native(pd_op.PowOp, t.x, power=2)", None, "has no attribute power"),
        ("t.exp = o.exp.native(ap.ExpOp, t.x)", None, "exp names both an op and a value"),
        (EXP, "o.log.build(ap.LogOp, t.x)", "assigns to no value"),
        (EXP, "t.y = o.log.build(ap.LogOp, t.typo)", "reads typo, which nothing matches"),
        (EXP, "t.y = o.log.build(ap.LogOp, t.y)", "reads y, which it replaces"),
        (EXP, "t.y = o.log.native(ap.LogOp, t.x)", "log must be built"),
    ],
)
def test_a_malformed_rule_is_rejected_when_it_is_defined(source, result, message):
    text = f"class Bad(Rule):\n def source(self, o, t): {source}\n"
    text += f" def result(self, o, t): {result}" if result else ""
    with pytest.raises(MalformedRule, match=f"Bad: .*{re.escape(message)}"):
        exec(text, {"Rule": Rule, "ap": ap, "pd_op": pd_op})


def test_a_drawing_has_both_patterns_and_what_replaces_what():
    drawing = Factor.graphviz()
    node = {label: name for name, label in re.findall(r'(n\d+) \[label="([^"]+)"', drawing)[::-1]}
    assert f"{node['left']} -> {node['ap.add[add]']} [label=0]" in drawing
    assert f"{node['a']} -> {node['ap.mul[product]']} [label=0]" in drawing
    assert f'-> {node["total"]} [label="replaces"' in drawing
