"""The facts about a module's dimensions: loaded from `shape` ops, extended, and saved back."""

from collections.abc import Iterable
from copy import copy
from typing import cast

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ap_dialects.errors import Unsupported, blamed_on
from ap_dialects.expr import Atom, Expr, Role, apply, broadcast, expr, maximum, symbol, varies
from ap_dialects.expr.equalities import cancel
from ap_dialects.expr.indexing import Shape
from ap_dialects.program import main_of
from ap_dialects.ranges import FixedRanges, least_value
from ap_dialects.shape import (
    Condition,
    ConditionOp,
    Relation,
    RequireOp,
    SymbolicDimOp,
    condition_op,
    conditions_of,
    dimension_number,
)
from ap_dialects.shape_manager.facts import Facts
from ap_dialects.shape_manager.length import is_long
from ap_dialects.shape_manager.resizing import replace_sizes, sizes_in
from ap_dialects.tensors import is_tied, shape_of

__all__ = ["MAX_BROADCAST", "Condition", "ShapeManager"]

MAX_BROADCAST = 8
"""A broadcast of more sizes than this gets a symbol, so that a long chain stays short to write."""


class ShapeManager(Facts):
    """Each `require_*` proves its condition, or records it for run time, or raises and changes
    nothing if it cannot hold. `origin` names the op that needs it."""

    def __init__(self) -> None:
        super().__init__()
        self._outer: ShapeManager | None = None
        self._next = 0
        self._defined: dict[Expr, Expr] = {}

    # Symbols

    def declare(self, name: str) -> Expr:
        self._next = max(self._next, dimension_number(name) + 1)
        self.minimum.setdefault(name, least_value(name))
        return symbol(name)

    def declare_all(self, size: Expr) -> None:
        """A manager need not have been loaded from the module that uses these symbols."""
        for name in sorted(name for name in size.symbols if name not in self.minimum):
            self.declare(name)

    def fresh(self) -> Expr:
        return self.declare(Role.SIZE.name_of(self._next))

    def fresh_data_dependent(self, signed: bool = False) -> Expr:
        """A symbol for what is only known in mid-run, which every enclosing scope learns of."""
        if self._outer is not None:
            name = str(self._outer.fresh_data_dependent(signed))
        else:
            name = (Role.INTEGER if signed else Role.SIZE).name_of(self._next)
        self.data_dependent.add(name)
        return self.declare(name)

    def define(self, value: Expr) -> Expr:
        """The symbol that stands for an expression, if that is known on entry."""
        if not self.data_dependent.isdisjoint(value.symbols):
            return value
        value = _safe_to_evaluate(value)
        if value not in self._defined:
            name = str(self._outer.define(value) if self._outer else self.fresh())
            self.declare(name)
            self._define(name, value)
        return self._defined[value]

    def shorten(self, size: Expr) -> Expr:
        """The size, or a symbol for it if it is long."""
        return self.define(size) if is_long(size) else size

    def symbols_for(self, value: SSAValue) -> Shape:
        """A tensor's sizes: those of its type, and a fresh symbol for each unknown one."""
        if not is_tied(value):
            sizes = cast(TensorType[Attribute], value.type).get_shape()
            return tuple(self.fresh() if size < 0 else expr(size) for size in sizes)
        for size in shape_of(value):
            self.declare_all(size)
        return shape_of(value)

    # Facts

    def require(self, left: Expr, relation: Relation, right: Expr, origin: str) -> None:
        if relation == "at_least":
            self.require_at_least(left, right, origin)
        elif relation == "equals":
            self.require_equal(left, right, origin)
        else:
            self._meet(left, right, origin)

    def require_equal(self, left: Expr, right: Expr, origin: str) -> Expr:
        """Returns the simpler of the two."""
        if left == right:
            return left
        roots = self.root(left), self.root(right)
        answer, sources = self._compare(*roots)
        if answer is False:
            sizes = " and ".join(map(self.describe, roots))
            raise self._contradiction(f"the sizes {sizes} differ", (left, right), sources)
        if answer is None:
            self._equate(*cancel(*roots, self.ranges), origin)
            self._record((left, "equals", right), origin)
        return min(left, right, key=lambda size: (bool(size.symbols), len(str(size)), str(size)))

    def require_at_least(self, left: Expr, right: Expr, origin: str) -> None:
        large, small = self.root(left), self.root(right)
        if self.ranges.proves(small, large):
            return
        if self.ranges.proves(large + 1, small):
            claim = f"the size {self.describe(large)} is less than {self.describe(small)}"
            raise self._contradiction(claim, (left, right))
        self._raise_minimum(large - small, origin)
        self._record((left, "at_least", right), origin)

    def require_not_one(self, size: Expr, origin: str) -> None:
        if self.equal(size, 1) is not False:
            self.require_equal(varies(size), expr(1), origin)

    def require_broadcast(self, left: Expr, right: Expr, origin: str) -> Expr:
        """Returns the size that the two broadcast to."""
        joint = self._meet(left, right, origin)
        is_wide = joint.atom is not None and len(joint.atom.args) > MAX_BROADCAST
        return self.define(joint) if is_wide else joint

    def bind(self, name: str, value: Expr, origin: str) -> None:
        """Merge a symbol that no input gives into any expression."""
        self._merge(name, self.root(value), origin)
        self._record((symbol(name), "equals", value), origin)

    # The IR

    def within(self, block: Block) -> "ShapeManager":
        """For a block that may not run. What is learnt there, starting with the conditions that
        open it, says nothing about the rest of the program."""
        inner = copy(self)
        vars(inner).update({k: copy(v) for k, v in vars(self).items() if k != "_outer"})
        inner._mentions = {name: list(conditions) for name, conditions in self._mentions.items()}
        inner._outer = self
        inner.ranges = FixedRanges(inner.minimum)
        inner._replay((op.condition, op.why) for op in conditions_of(block))
        return inner

    def save_within(self, block: Block) -> None:
        """The conditions that the enclosing scope lacks."""
        for op in conditions_of(block):
            Rewriter.erase_op(op)
        outer = self._outer.conditions if self._outer else {}
        own = [
            RequireOp(*key, origin) for key, origin in self.conditions.items() if key not in outer
        ]
        Rewriter.insert_op(own, InsertPoint.at_start(block))

    @staticmethod
    def load(module: ModuleOp) -> "ShapeManager":
        manager = ShapeManager()
        declarations = [op for op in module.ops if isinstance(op, SymbolicDimOp) and op.is_unknown]
        for op in declarations:
            manager.declare(op.symbol)
            if op.is_data_dependent:
                manager.data_dependent.add(op.symbol)
            if op.label is not None:
                manager.names[op.symbol] = op.label.data
            if op.definition is not None:
                manager._define(op.symbol, op.definition.data[0])
        conditions = [(op.condition, op.why) for op in module.ops if isinstance(op, ConditionOp)]
        sides = [side for (left, _, right), _ in conditions for side in (left, right)]
        for size in (*sides, *manager.definitions.values()):
            manager.declare_all(size)
        manager._replay(conditions)
        # Native code relies on a declared fact, so one that no condition implies is checked too.
        for op in declarations:
            size = symbol(op.symbol)
            origin = f"the declaration of {op.symbol}"
            with blamed_on(origin):
                manager.require_at_least(size, expr(op.minimum.data), origin)
                if op.not_one is not None:
                    manager.require_not_one(size, origin)
        return manager

    def save(self, module: ModuleOp) -> None:
        for op in list(module.ops):
            if isinstance(op, SymbolicDimOp | ConditionOp):
                Rewriter.erase_op(op)
        symbols = [
            SymbolicDimOp(
                name,
                least,
                name in self.not_one,
                self.names.get(name),
                self.definitions.get(name),
                name in self.data_dependent,
            )
            for name, least in self.minimum.items()
        ]
        conditions = [condition_op(*key, origin) for key, origin in self.conditions.items()]
        Rewriter.insert_op([*symbols, *conditions], InsertPoint.at_start(module.body.block))

    def compact(self, module: ModuleOp) -> "ShapeManager":
        """Restate the module in root symbols, drop the unused ones, renumber the rest from S0, and
        save. Returns the manager for the new names."""
        main = main_of(module)
        try:
            sizes = {size: self.simplify(size) for size in sizes_in(main)}
            sides = [self.root(side) for a, _, b in self.conditions for side in (a, b)]
        except ZeroDivisionError:
            raise Unsupported("a size that divides another is fixed at 0") from None
        used = {name for size in (*sizes.values(), *sides) for name in size.symbols}
        for name in reversed(self.definitions):
            if name in used:
                used |= self.root(self.definitions[name]).symbols
        order = sorted(
            used & self.minimum.keys(),
            key=lambda n: (n in self.data_dependent, n in self.definitions, dimension_number(n)),
        )
        compact = ShapeManager()
        new = {
            name: compact.fresh_data_dependent(signed=self.minimum[name] < 0)
            if name in self.data_dependent
            else compact.fresh()
            for name in order
        }
        compact.names = {str(new[name]): self.names[name] for name in order if name in self.names}
        moved = {name: size for name, size in new.items() if size.atom != name}

        def renamed(size: Expr) -> Expr:
            return self.root(size).substitute(moved)

        for name, definition in self.definitions.items():
            if name in new:
                compact._define(str(new[name]), renamed(definition))
        compact._replay(
            ((renamed(left), relation, renamed(right)), origin)
            for (left, relation, right), origin in self.conditions.items()
        )
        sizes = {size: simple.substitute(moved) for size, simple in sizes.items()}
        if any(old != size for old, size in sizes.items()):
            replace_sizes(main, sizes.__getitem__)
        if compact.merged:
            return compact.compact(module)
        compact.save(module)
        return compact

    def _replay(self, conditions: Iterable[tuple[Condition, str]]) -> None:
        for condition, origin in conditions:
            with blamed_on(origin):
                self.require(*condition, origin)

    def _define(self, name: str, value: Expr) -> None:
        self.definitions[name] = value
        self._defined.setdefault(value, symbol(name))
        if value.atom is None or value.atom.kind != "broadcast":
            self._add_equation(symbol(name), value, f"the definition of {name}")

    def _meet(self, left: Expr, right: Expr, origin: str) -> Expr:
        if left == 1:
            return right
        if right in (left, 1):
            return left
        never_one = [size for size in (left, right) if self.equal(size, 1) is False]
        if len(never_one) == 2 or self.equal(left, right):
            return self.require_equal(left, right, origin)
        joint = broadcast(left, right)
        if joint not in (left, right) and (right, "broadcasts_with", left) not in self.conditions:
            self._record((left, "broadcasts_with", right), origin)
        return never_one[0] if never_one else joint


def _safe_to_evaluate(size: Expr) -> Expr:
    """With no divisor under 1. Definitions are computed before any condition is checked."""

    def guard(atom: Atom) -> Expr | None:
        args = [_safe_to_evaluate(arg) for arg in atom.args]
        if atom.kind in ("floordiv", "mod"):
            args[1] = maximum(args[1], 1)
        return None if tuple(args) == atom.args else apply(atom.kind, args)

    return size.map_atoms(guard)
