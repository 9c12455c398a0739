"""The facts about a module's dimensions: loaded from `shape` ops, extended, and saved back."""

import math
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, Int, broadcast, expr, symbol
from ap_dialects.ranges import Ranges
from ap_dialects.shape import Relation, RequireOp, SymbolicDimOp


class ShapeManager:
    """Each `require_*` proves its condition, or raises if it cannot hold, or records it for run
    time. `origin` names the op that needs it."""

    def __init__(self) -> None:
        self.minimum: dict[str, int] = {}
        self.conditions: dict[tuple[Expr, Relation, Expr], str] = {}
        self.merged: dict[str, Expr] = {}
        """What symbols were found to equal: a lesser symbol or a constant."""
        self.ranges = Ranges(minimum=self.minimum)

    @staticmethod
    def load(module: ModuleOp) -> "ShapeManager":
        manager = ShapeManager()
        for op in module.ops:
            if isinstance(op, SymbolicDimOp):
                manager.minimum[op.sym_name.data] = op.minimum.data
            elif isinstance(op, RequireOp):
                left, right = op.sides.data
                manager.conditions[left, cast(Relation, op.relation.data), right] = op.origin.data
        return manager

    def save(self, module: ModuleOp) -> None:
        for op in list(module.ops):
            if isinstance(op, SymbolicDimOp | RequireOp):
                Rewriter.erase_op(op)
        symbols = [SymbolicDimOp(name, least) for name, least in self.minimum.items()]
        conditions = [RequireOp(*key, origin) for key, origin in self.conditions.items()]
        Rewriter.insert_op([*symbols, *conditions], InsertPoint.at_start(module.body.block))

    def fresh(self) -> Expr:
        name = f"S{max(map(_number, self.minimum), default=-1) + 1}"
        self.minimum[name] = 0
        return symbol(name)

    def root(self, size: Expr) -> Expr:
        while not size.symbols.isdisjoint(self.merged):
            size = size.substitute(self.merged)
        return size

    def apply_merges(self) -> None:
        """Drop the merged symbols and restate what is known. Types must have been rewritten."""
        restated = [(self.root(a), r, self.root(b), o) for (a, r, b), o in self.conditions.items()]
        for name, least in list(self.minimum.items()):
            restated.append((self.root(symbol(name)), "at_least", expr(least), name))
            self.minimum[name] = 0
            if name in self.merged:
                del self.minimum[name]
        self.conditions, self.merged = {}, {}
        for left, relation, right, origin in restated:
            require = {
                "equals": self.require_equal,
                "at_least": self.require_at_least,
                "broadcasts_with": self.require_broadcast,
            }[relation]
            require(left, right, origin)

    def equal(self, left: Int, right: Int) -> bool | None:
        """Yes, no, or None for unknown."""
        difference = expr(left) - right
        if not difference.symbols:
            return difference == 0
        step = math.gcd(*(factor for monomial, factor in difference.terms.items() if monomial))
        apart = self.ranges.proves(1, difference) or self.ranges.proves(difference, -1)
        return False if apart or difference.offset % step else None

    def require_equal(self, left: Expr, right: Expr, origin: str) -> Expr:
        """Returns the simpler of the two."""
        roots = self.root(left), self.root(right)
        if self.equal(*roots) is False:
            raise InvalidProgram(f"the sizes {roots[0].python()} and {roots[1].python()} differ")
        if left != right:
            self.conditions.setdefault((left, "equals", right), origin)
            self._merge(roots[0] - roots[1])
        return min(left, right, key=lambda size: (bool(size.symbols), len(str(size)), str(size)))

    def require_at_least(self, left: Expr, right: Expr, origin: str) -> None:
        if self.ranges.proves(left + 1, right):
            raise InvalidProgram(f"the size {left.python()} is less than {right.python()}")
        if not self.ranges.proves(right, left):
            self.conditions.setdefault((left, "at_least", right), origin)
            self._raise_minimum(left - right)

    def require_broadcast(self, left: Expr, right: Expr, origin: str) -> Expr:
        """Returns the size that the two broadcast to."""
        if left == right or 1 in (left, right):
            return right if left == 1 else left
        firm = [size for size in (left, right) if self.equal(size, 1) is False]
        if len(firm) == 2:
            return self.require_equal(left, right, origin)
        joint = broadcast(left, right)
        if joint not in (left, right) and (right, "broadcasts_with", left) not in self.conditions:
            self.conditions.setdefault((left, "broadcasts_with", right), origin)
        return firm[0] if firm else joint

    def _merge(self, zero: Expr) -> None:
        """Learn from `zero == 0` where it says that a symbol is another one or a constant."""
        for name in sorted(zero.symbols, key=_number, reverse=True):
            stride = zero.stride(name)
            if stride is None or stride.symbols:
                continue
            rest, factor = symbol(name) * stride - zero, int(stride)
            if all(value % factor == 0 for value in rest.terms.values()):
                value = Expr({m: f // factor for m, f in rest.terms.items()})
                if not value.symbols or value.atom in self.minimum:
                    self.merged[name] = value
                    return

    def _raise_minimum(self, slack: Expr) -> None:
        """Learn from `slack >= 0` where it is a multiple of one symbol, or of its quotient."""
        match list((slack - slack.offset).terms.items()):
            case [((atom,), factor)] if factor > 0:
                least = -(slack.offset // factor)
                if atom.kind == "symbol":
                    self.minimum[atom] = max(self.minimum.get(atom, 0), least)
                elif atom.kind == "floordiv" and not atom.args[1].symbols:
                    self._raise_minimum(atom.args[0] - atom.args[1] * least)
            case _:
                pass


def _number(name: str) -> int:
    return int(name[1:])
