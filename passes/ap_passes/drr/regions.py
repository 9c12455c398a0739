"""How far a packed op reaches."""

import heapq
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from ap_dialects import ap
from ap_dialects.expr import product
from ap_dialects.expr.indexing import is_coordinate, ranges_of, stays_light, weight
from ap_dialects.tensors import shape_of

MAX_OPS = 80
"""In each direction. It bounds the size of a kernel and the depth of what reads one."""
MAX_RECOMPUTATIONS = 4
_TRIVIAL = (ap.ElementwiseOp, ap.ViewOp, ap.ConcatOp, ap.GatherOp, ap.SplatOp, ap.IotaOp)

Upstream: TypeAlias = Callable[[Operation], bool]


def is_trivial(op: Operation) -> bool:
    """Whether each element of the result is a function of a few elements of the operands."""
    return isinstance(op, _TRIVIAL)


def _index_weight(op: Operation) -> int:
    """By how much the op multiplies the weight of an index that is taken through it."""
    if isinstance(op, ap.IotaOp):
        return weight((op.element,))
    return weight(op.index) if isinstance(op, ap.ViewOp) else 1


class _Chains:
    """The heaviest chain of views up to each op of a region, given in program order. Past an
    anchor, stores follow such a chain through the views' inverses."""

    def __init__(self) -> None:
        self.weights: dict[object, int] = {}

    def extend(self, op: Operation) -> bool:
        """Returns whether the chain is still light."""
        before = max((self.weights.get(value.owner, 1) for value in op.operands), default=1)
        inverse = op.inverse if isinstance(op, ap.ViewOp) else None
        own = max(_index_weight(op), weight(inverse or ()))
        self.weights[op] = before * own
        return stays_light(before, own)


class Downstream:
    """Decides which users join the region that grows from a value. Made anew for each match."""

    def __init__(self, start: SSAValue) -> None:
        self.start = start

    def admits(self, op: Operation) -> bool:
        return isinstance(op, ap.ElementwiseOp)

    def may_leave(self, op: Operation, is_last: bool) -> bool:
        """Whether the op's result may be used outside; `is_last` if nothing inside uses it."""
        return True


class Order:
    """The position of each op in its block, kept across rewrites."""

    def __init__(self) -> None:
        self._positions: dict[Operation, float] = {}

    def __call__(self, op: Operation) -> float:
        if op not in self._positions:
            assert op.parent is not None
            self._positions.update((other, number) for number, other in enumerate(op.parent.ops))
        return self._positions[op]

    def put(self, new: Operation) -> None:
        """Place an op that was just inserted. Without room for it, the block is renumbered."""
        high = self._positions.get(new.next_op) if new.next_op else None
        low = self._positions.get(new.prev_op) if new.prev_op else None
        if low is not None and high is not None and low < (low + high) / 2 < high:
            self._positions[new] = (low + high) / 2


def grow_downstream(policy: Downstream, order: Order) -> list[Operation]:
    """Users in program order, up to the first that is not admitted. So every user outside comes
    after the whole region, which can then be replaced in one place without making a cycle."""
    members: list[Operation] = []
    waiting: list[tuple[float, int, Operation]] = []
    seen = set[Operation]()
    value = policy.start
    chains = _Chains()
    while len(members) < MAX_OPS:
        for user in {use.operation for use in value.uses} - seen:
            seen.add(user)
            heapq.heappush(waiting, (order(user), id(user), user))
        if not waiting:
            break
        *_, op = heapq.heappop(waiting)
        if not policy.admits(op) or not chains.extend(op):
            break
        members.append(op)
        value = op.results[0]

    def is_misplaced(op: Operation, inside: Collection[Operation]) -> bool:
        within = [use.operation in inside for use in op.results[0].uses]
        return not all(within) and not policy.may_leave(op, is_last=not any(within))

    while cuts := [i for i, op in enumerate(members) if is_misplaced(op, members)]:
        del members[cuts[0] :]
    return members


@dataclass
class _Demand:
    """How the ops of a match read a producer."""

    owner: object
    policies: set[Upstream] = field(default_factory=set[Upstream])
    paths: set[tuple[Operation, ...]] = field(default_factory=set[tuple[Operation, ...]])
    """The distinct chains of re-indexing ops. The producer is evaluated once for each."""
    weight: int = 1
    """At most that of the index at which any of them reads the producer."""


def _repeats_elements(op: Operation) -> bool:
    if not isinstance(op, ap.ViewOp) or op.inverse is not None:
        return False
    source, shape = shape_of(op.source), op.shape
    return not ranges_of(()).proves(product(shape), product(source)) and not _may_be_same(op)


def _may_be_same(view: ap.ViewOp) -> bool:
    """A view that only broadcasts if a size turns out to be 1."""
    atoms = [atom for part in view.index for atom in part.atoms()]
    wide = sum(size != 1 for size in view.shape)
    used = {atom for atom in atoms if atom.kind == "symbol" and is_coordinate(atom)}
    return len(used) == wide and not any(
        atom.kind in ("floordiv", "mod") and not atom.symbols.isdisjoint(used) for atom in atoms
    )


def _is_cheaply_generated(op: Operation | Block, depth: int = 6) -> bool:
    if isinstance(op, ap.SplatOp | ap.IotaOp):
        return True
    if not isinstance(op, ap.ElementwiseOp) or op.IS_COSTLY or depth == 0:
        return False
    return all(_is_cheaply_generated(operand.owner, depth - 1) for operand in op.operands)


def _is_view(op: Operation) -> bool:
    return isinstance(op, ap.ViewOp)


def grow_upstream(
    reads: Iterable[tuple[SSAValue, object, Upstream]], inside: Collection[Operation], order: Order
) -> dict[Operation, object]:
    """The producers that join a match, each with the owner of the read that reached it first.
    Arithmetic joins if nothing else uses it and it is not repeated much. What only re-indexes
    joins as a copy."""
    demands: dict[Operation, _Demand] = {}
    waiting: list[tuple[float, int, Operation]] = []
    joined: dict[Operation, object] = {}
    moved = set(inside)

    def demand(value: SSAValue, source: _Demand) -> None:
        op = value.owner
        if isinstance(op, Operation) and op not in inside:
            if op not in demands:
                demands[op] = _Demand(source.owner)
                heapq.heappush(waiting, (-order(op), id(op), op))
            demands[op].policies |= source.policies
            demands[op].paths |= source.paths
            demands[op].weight = max(demands[op].weight, source.weight)

    chains = _Chains()
    for op in sorted(inside, key=order):
        chains.extend(op)
    heaviest = max(chains.weights.values())
    read_in_chains = {value for op in inside if is_trivial(op) for value in op.operands}
    for value, owner, policy in reads:
        demand(value, _Demand(owner, {policy}, {()}, heaviest if value in read_in_chains else 1))
    while waiting:
        *_, op = heapq.heappop(waiting)
        wanted = demands[op]
        shared = any(use.operation not in moved for use in op.results[0].uses)
        if len(joined) >= MAX_OPS or not all(admits(op) for admits in wanted.policies):
            continue
        own = _index_weight(op)
        if not stays_light(wanted.weight, own) or not _is_worth_joining(op, wanted, shared):
            continue
        joined[op] = wanted.owner
        wanted.weight *= own
        if not shared:
            moved.add(op)
        if not isinstance(op, ap.ElementwiseOp):
            wanted.paths = {(*path, op) for path in wanted.paths}
        for operand in op.operands:
            demand(operand, wanted)
        if isinstance(op, ap.GatherOp):  # positions index memory, not a computation
            demand(op.source, _Demand(wanted.owner, {_is_view}))
    return joined


def _is_worth_joining(op: Operation, wanted: _Demand, shared: bool) -> bool:
    if _is_cheaply_generated(op):
        return True
    if len(wanted.paths) > MAX_RECOMPUTATIONS:
        return False
    steps = [step for path in wanted.paths for step in path]
    in_concat = any(isinstance(step, ap.ConcatOp) for step in steps)
    if isinstance(op, ap.ViewOp):
        concat = op.source.owner
        return not (
            in_concat and isinstance(concat, ap.ConcatOp) and concat.result.has_more_than_one_use()
        )
    if isinstance(op, ap.ConcatOp):
        return not (shared and in_concat)
    return not shared and not any(map(_repeats_elements, steps))
