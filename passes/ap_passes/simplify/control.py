"""Rewrites of branches and loops: what goes in, what comes out, and what need not be repeated."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias, cast

from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ap_dialects import ap
from ap_dialects.shape import conditions_of
from ap_dialects.shape_manager.binding import sizes_of
from ap_dialects.shape_manager.resizing import sizes_in
from ap_dialects.tensors import shape_of

LiteralOp: TypeAlias = ap.ConstantOp | ap.SplatOp | ap.IotaOp
_MAY_FAIL = (ap.GatherOp, ap.FloorDivOp, ap.ScatterOp, ap.CheckIndexOp)


class SinkLiterals(RewritePattern):
    """A block gets its own copy of a constant, so that kernels see their weights as weights."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.ControlOp, rewriter: PatternRewriter) -> None:
        for block in op.blocks:
            for argument, value in op.captures(block):
                if isinstance(value.owner, LiteralOp) and argument.first_use is not None:
                    copy = rewriter.insert(value.owner.clone(), InsertPoint.at_start(block))
                    rewriter.replace_all_uses_with(argument, copy.result)


def _states_sizes(op: ap.ControlOp, number: int) -> bool:
    """Whether a result's type binds a symbol or checks a size, even if its elements are unused."""
    stated = shape_of(op.results[number])
    if isinstance(op, ap.LoopOp):
        return bool(op.open_axes(number)) or op.stated_at(op.trips, number) != stated
    return any(shape_of(op.yielded(block)[number]) != stated for block in op.blocks)


def _needed_results(op: ap.ControlOp) -> set[int]:
    """Those that are used, and in a loop those that they are computed from."""
    needed = {r.index for r in op.results if r.first_use is not None or _states_sizes(op, r.index)}
    if not isinstance(op, ap.LoopOp):
        return needed
    block = op.body.block
    end = cast(Operation, block.last_op)
    yielded = op.yielded(block)
    seen = set[SSAValue]()
    pending = [*end.operands[: op.TESTS], *(yielded[number] for number in needed)]
    pending += [v for o in block.ops if isinstance(o, ap.FindOp | ap.ControlOp) for v in o.operands]
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            if isinstance(value.owner, Operation):
                pending += value.owner.operands
            elif (number := block.args.index(value)) < op.carried:
                needed.add(number)
                pending.append(yielded[number])
    return needed


class Prune(RewritePattern):
    """Drops the results that nothing needs, and the inputs that no block reads."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.ControlOp, rewriter: PatternRewriter) -> None:
        results = sorted(_needed_results(op))
        is_read = [any(b.args[n].first_use for b in op.blocks) for n in range(len(op.inputs))]
        inputs = list(results) if op.carried else []
        inputs += [n for n, read in enumerate(is_read) if read and n not in inputs]
        if len(results) == len(op.results) and len(inputs) == len(op.inputs):
            return
        for block in op.blocks:
            end = cast(Operation, block.last_op)
            yielded = op.yielded(block)
            old = block.args
            tests = end.operands[: len(end.operands) - len(yielded)]
            rewriter.replace(end, ap.YieldOp([*tests, *(yielded[n] for n in results)]))
            for n in inputs:  # one that is no longer carried feeds only dead ops
                old[n].replace_all_uses_with(block.insert_arg(old[n].type, len(block.args)))
            for argument in old:
                block.erase_arg(argument)
        pruned = op.create(
            operands=[*op.operands[: op.TESTS], *(op.inputs[n] for n in inputs)],
            result_types=[op.result_types[n] for n in results],
            properties=op.properties,
            regions=[op.detach_region(region) for region in op.regions],
            location=op.location,
        )
        kept = dict(zip(results, pruned.results, strict=True))
        rewriter.replace(op, pruned, [kept.get(n) for n in range(len(op.results))])


@dataclass
class HoistInvariants(RewritePattern):
    """Arithmetic that is the same in every step is done once, before the loop."""

    data_dependent: Collection[str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.LoopOp, rewriter: PatternRewriter) -> None:
        block = op.body.block
        local = set(self.data_dependent).difference(*(size.symbols for size in sizes_of(op.inputs)))
        for requirement in conditions_of(block):
            left, relation, right = requirement.condition
            symbols = left.symbols | right.symbols
            if local.isdisjoint(symbols) or (relation == "equals" and symbols - local):
                return  # what was hoisted might rely on a condition that has not been checked
        outside: dict[SSAValue, SSAValue] = dict(op.captures(block))
        invariant = set(outside)
        computed: list[SSAValue] = []
        for inner in block.ops:
            if not isinstance(inner, ap.Primitive) or isinstance(inner, _MAY_FAIL):
                continue
            if not invariant.issuperset(inner.operands):
                continue
            if all(local.isdisjoint(size.symbols) for size in sizes_in(inner)):
                invariant.add(inner.result)
                if isinstance(inner, ap.AnchorOp | ap.ElementwiseOp | ap.ConcatOp):
                    computed.append(inner.result)

        def hoisted(value: SSAValue) -> SSAValue:
            if value not in outside:
                source = cast(Operation, value.owner)
                copy = source.clone({operand: hoisted(operand) for operand in source.operands})
                outside[value] = rewriter.insert(copy).results[0]
            return outside[value]

        moved = {value: hoisted(value) for value in computed}
        for value, outer in moved.items():
            op.operands = [*op.operands, outer]
            rewriter.replace_all_uses_with(value, block.insert_arg(value.type, len(block.args)))
            rewriter.erase(cast(Operation, value.owner))


def _is_handed_on(value: SSAValue) -> bool:
    """Whether a value is a loop's state, or what a branch or an append has made of that."""
    owner = value.owner
    if isinstance(owner, ap.AppendOp | ap.ControlOp):
        return isinstance(owner.parent_op(), ap.ControlOp)
    op = owner.parent_op()
    if not isinstance(value, BlockArgument) or not isinstance(op, ap.ControlOp):
        return False
    return value.index < op.carried or (
        isinstance(op, ap.IfOp) and _is_handed_on(op.inputs[value.index])
    )


class AppendInPlace(RewritePattern):
    """A concat that extends the state of a loop at its end becomes an `ap.append`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ap.ConcatOp, rewriter: PatternRewriter) -> None:
        head, *tails = op.parts
        is_at_end = all(size == 1 for size in op.shape[: op.axis])
        if is_at_end and op.shape[op.axis].symbols and _is_handed_on(head):
            for tail in tails:
                appended = rewriter.insert(ap.AppendOp(head, tail, op.axis))
                appended.location = op.location
                head = appended.result
            rewriter.replace(op, [], [head])


def control_simplifications(data_dependent: Collection[str]) -> list[RewritePattern]:
    return [SinkLiterals(), Prune(), HoistInvariants(data_dependent), AppendInPlace()]
