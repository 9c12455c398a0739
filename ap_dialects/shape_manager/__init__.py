"""The facts about a module's dimensions: loaded from `shape` ops, extended, and saved back."""

import math
from collections.abc import Iterable, Mapping
from copy import copy
from itertools import islice
from typing import TypeAlias, cast

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ap_dialects.errors import InvalidProgram, Unsupported, blamed_on
from ap_dialects.expr import (
    Atom,
    Expr,
    Int,
    apply,
    broadcast,
    divide_exactly,
    expr,
    maximum,
    symbol,
    varies,
)
from ap_dialects.expr.equalities import Equalities, cancel
from ap_dialects.expr.indexing import Shape
from ap_dialects.program import main_of
from ap_dialects.ranges import FixedRanges, least_value
from ap_dialects.shape import (
    ConditionOp,
    Relation,
    RequireOp,
    SymbolicDimOp,
    condition_op,
    conditions_of,
    dimension_number,
)
from ap_dialects.shape_manager.resizing import replace_sizes, sizes_in
from ap_dialects.tensors import is_tied, shape_of

Condition: TypeAlias = tuple[Expr, Relation, Expr]

MAX_BROADCAST = 8
"""A broadcast of more sizes than this gets a symbol, so that a long chain stays short to write."""

MAX_ATOMS = 24
MAX_NESTING = 6
"""A longer or a deeper size gets a symbol too. Some chains double their sizes with each op."""

_WORDING = {"equals": "equal", "at_least": "be at least", "broadcasts_with": "broadcast with"}


class ShapeManager:
    """Each `require_*` proves its condition, or records it for run time, or raises and changes
    nothing if it cannot hold. `origin` names the op that needs it."""

    def __init__(self) -> None:
        self.minimum: dict[str, int] = {}
        """Every symbol, with its least value."""
        self.not_one: set[str] = set()
        self.data_dependent: set[str] = set()
        """The symbols that get their values in mid-run."""
        self.names: dict[str, str] = {}
        """What the user calls some symbols."""
        self.definitions: dict[str, Expr] = {}
        """The symbols that are computed from others, each after those that it uses."""
        self.merged: dict[str, Expr] = {}
        """The union-find: what symbols were found to equal."""
        self.conditions: dict[Condition, str] = {}
        self.ranges = FixedRanges(self.minimum)
        self.revision = 0
        """Grows with each fact that can change an answer."""
        self._outer: ShapeManager | None = None
        self._next = 0
        self._defined: dict[Expr, Expr] = {}
        self._equations: list[tuple[Expr, Expr, str]] = []
        self._equalities: Equalities | None = None
        self._mentions: dict[str, list[Condition]] = {}
        self._reasons: dict[str, str] = {}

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
        return self.declare(f"S{self._next}")

    def fresh_data_dependent(self, signed: bool = False) -> Expr:
        """A symbol for what is only known in mid-run, which every enclosing scope learns of."""
        outer = self._outer and self._outer.fresh_data_dependent(signed)
        self.data_dependent.add(name := str(outer or f"{'V' if signed else 'S'}{self._next}"))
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

    def describe(self, size: Expr) -> str:
        """As Python source, in the user's names."""
        return size.python(self.names)

    # Questions

    def root(self, size: Expr) -> Expr:
        while not self.merged.keys().isdisjoint(size.symbols):
            size = size.substitute(self.merged)
        return size

    def simplify(self, size: Expr) -> Expr:
        """In root symbols, and without the broadcasts that the facts rule out."""

        def decide(atom: Atom) -> Expr | None:
            if atom.kind == "symbol":
                return None
            args = [arg.map_atoms(decide) for arg in atom.args]
            if atom.kind in ("varies", "broadcast"):
                for firm in (arg for arg in args if self._differ(arg, expr(1))):
                    return firm if atom.kind == "broadcast" else expr(1)
            return None if tuple(args) == atom.args else apply(atom.kind, args)

        size = self.root(size)
        return size.map_atoms(decide) if size.symbols and size.atom not in self.minimum else size

    def equal(self, left: Int, right: Int) -> bool | None:
        """Yes, no, or None for unknown."""
        return self._compare(self.root(expr(left)), self.root(expr(right)))[0]

    def divide(self, value: Expr, divisor: Expr) -> Expr | None:
        """A q with q * divisor == value, if the equalities give one."""
        values, divisors = (self._forms(self.root(size)) for size in (value, divisor))
        quotients = (divide_exactly(v, d) for v in values for d in divisors)
        return next((quotient for quotient in quotients if quotient is not None), None)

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
        is_wide = (atom := joint.atom) is not None and len(atom.args) > MAX_BROADCAST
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
        inner._mentions = {name: list(found) for name, found in self._mentions.items()}
        inner._outer, inner.ranges = self, FixedRanges(inner.minimum)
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
            manager.data_dependent.update([op.symbol] if op.found is not None else [])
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
            size, origin = symbol(op.symbol), f"the declaration of {op.symbol}"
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
            used |= self.root(self.definitions[name]).symbols if name in used else set[str]()
        order = sorted(
            used & self.minimum.keys(),
            key=lambda n: (n in self.data_dependent, n in self.definitions, dimension_number(n)),
        )
        compact = ShapeManager()
        new = {
            name: compact.fresh_data_dependent(self.minimum[name] < 0)
            if name in self.data_dependent
            else compact.fresh()
            for name in order
        }
        compact.names = {str(new[name]): self.names[name] for name in order if name in self.names}
        moved = {name: size for name, size in new.items() if size.atom != name}

        def renamed(size: Expr) -> Expr:
            return self.root(size).substitute(moved)

        for name in (name for name in self.definitions if name in new):
            compact._define(str(new[name]), renamed(self.definitions[name]))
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

    # How facts are kept

    def _replay(self, conditions: Iterable[tuple[Condition, str]]) -> None:
        for condition, origin in conditions:
            with blamed_on(origin):
                self.require(*condition, origin)

    def _define(self, name: str, value: Expr) -> None:
        self.definitions[name] = value
        self._defined.setdefault(value, symbol(name))
        if value.atom is None or value.atom.kind != "broadcast":
            self._equations.append((symbol(name), value, f"the definition of {name}"))
            self._equalities = None

    def _revise(self) -> None:
        self.revision += 1
        self._equalities, self.ranges = None, FixedRanges(self.minimum)

    def _record(self, condition: Condition, origin: str) -> None:
        if condition not in self.conditions:
            self.conditions[condition] = origin
            for name in self.root(condition[0]).symbols | self.root(condition[2]).symbols:
                self._mentions.setdefault(name, []).append(condition)

    def _forms(self, size: Expr) -> Mapping[Expr, tuple[str, ...]]:
        if not self._equations:
            return {size: ()}
        if self._equalities is None:
            self._equalities = Equalities(
                (*cancel(self.root(left), self.root(right), self.ranges), origin)
                for left, right, origin in self._equations
            )
        return self._equalities.forms(size)

    def _differ(self, left: Expr, right: Expr) -> bool:
        difference = left - right
        if not difference.symbols:
            return difference != 0
        step = math.gcd(*(factor for monomial, factor in difference.terms.items() if monomial))
        if difference.offset % step or (difference + 1).atom in self.not_one:
            return True
        if all(
            a.kind in ("symbol", "broadcast") for monomial in difference.terms for a in monomial
        ):
            low, high = self.ranges.interval(difference)  # all that a proof would find
            return not low <= 0 <= high
        return self.ranges.proves(1, difference) or self.ranges.proves(difference, -1)

    def _compare(self, left: Expr, right: Expr) -> tuple[bool | None, tuple[str, ...]]:
        """For roots: the answer, and the ops whose equations it rests on."""
        if left == right or not self._equations:
            return True if left == right else False if self._differ(left, right) else None, ()
        lefts, rights = self._forms(left), self._forms(right)
        for form in (form for form in lefts if form in rights):
            return True, lefts[form] + rights[form]
        pairs = [(form, right) for form in lefts] + [
            (left, form) for form in rights if form != right
        ]
        for a, b in (pair for pair in pairs if self._differ(*pair)):
            return False, lefts[a] + rights[b]
        return None, ()

    def _meet(self, left: Expr, right: Expr, origin: str) -> Expr:
        if left == right or 1 in (left, right):
            return right if left == 1 else left
        firm = [size for size in (left, right) if self.equal(size, 1) is False]
        if len(firm) == 2 or self.equal(left, right):
            return self.require_equal(left, right, origin)
        joint = broadcast(left, right)
        if joint not in (left, right) and (right, "broadcasts_with", left) not in self.conditions:
            self._record((left, "broadcasts_with", right), origin)
        return firm[0] if firm else joint

    def _equate(self, left: Expr, right: Expr, origin: str) -> None:
        """Merge where the equation says that a symbol is a lesser one or a constant."""
        zero = left - right
        inputs = (name for name in zero.symbols if name not in self.definitions)
        for name in sorted(inputs, key=lambda n: (n in self.data_dependent, dimension_number(n)))[
            ::-1
        ]:
            if (stride := zero.stride(name)) is not None and not stride.symbols:
                value = divide_exactly(symbol(name) * stride - zero, stride)
                if value is not None and (not value.symbols or self._may_become(name, value)):
                    return self._merge(name, value, origin)
        for name in (name for name in zero.symbols if zero == varies(symbol(name)) - 1):
            self.not_one.add(name)
            self._reasons[name] = f"{self.describe(symbol(name))} is not 1 for {origin}"
        self._equations.append((left, right, origin))
        self._revise()

    def _may_become(self, name: str, size: Expr) -> bool:
        return self._is_input(size) and (
            name in self.data_dependent or size.atom not in self.data_dependent
        )

    def _is_input(self, size: Expr) -> bool:
        return (
            size.atom is not None
            and size.atom.kind == "symbol"
            and size.atom not in self.definitions
        )

    def _merge(self, name: str, value: Expr, origin: str) -> None:
        self._check(name, value)
        self._reasons[name] = (
            f"{self.describe(symbol(name))} is {self.describe(value)} for {origin}"
        )
        self.merged[name] = value
        mentions = self._mentions.pop(name, [])
        for root in value.symbols:
            self._mentions.setdefault(root, []).extend(mentions)
        if self._is_input(value):
            root = str(value)
            self.minimum[root] = max(self.minimum.get(root, 0), self.minimum.get(name, 0))
            self.not_one.update([root] if name in self.not_one else [])
            if name in self.names:
                self.names.setdefault(root, self.names[name])
        self._revise()

    def _raise_minimum(self, slack: Expr, origin: str) -> None:
        """Learn from `slack >= 0` where it is a multiple of one symbol, or of its quotient."""
        match list((slack - slack.offset).terms.items()):
            case [((atom,), factor)] if factor > 0:
                least, known = -(slack.offset // factor), self.minimum.get(atom, 0)
                if atom.kind == "symbol" and least > known:
                    self._check(atom, symbol(atom) + least - known)
                    self.minimum[atom] = least
                    size = self.describe(symbol(atom))
                    self._reasons[atom] = f"{size} is at least {least} for {origin}"
                    self._revise()
                elif atom.kind == "floordiv" and not atom.args[1].symbols:
                    self._raise_minimum(atom.args[0] - atom.args[1] * least, origin)
            case _:
                pass

    def _check(self, name: str, value: Expr) -> None:
        """Raise if a condition could not hold with `value` in the place of a symbol."""
        for condition in self._mentions.get(name, ()):
            left, relation, right = condition
            try:
                a, b = (self.root(side).substitute({name: value}) for side in (left, right))
            except ZeroDivisionError:
                continue
            if relation == "at_least":
                fails = self.ranges.proves(a + 1, b)
            else:
                others = [(a, expr(1)), (b, expr(1))] if relation == "broadcasts_with" else []
                fails = all(self._differ(*pair) for pair in [(a, b), *others])
            if fails:
                size = self.describe(symbol(name))
                wanted = "that large" if name in value.symbols else self.describe(value)
                raise self._contradiction(
                    f"{size} cannot be {wanted}: {self.conditions[condition]} needs "
                    f"{self.describe(left)} to {_WORDING[relation]} {self.describe(right)}",
                    [side for side in (left, right) if name not in side.symbols],
                )

    def _contradiction(
        self, claim: str, sizes: Iterable[Expr], sources: Iterable[str] = ()
    ) -> InvalidProgram:
        """The error, with the ops that gave the facts about these sizes."""
        reasons = [f"an equation holds for {source}" for source in sources]
        pending = sorted({name for size in sizes for name in size.symbols})
        for name in pending:
            reasons += [self._reasons[name]] if name in self._reasons else []
            pending += sorted(self.merged.get(name, expr(0)).symbols.difference(pending))
        return InvalidProgram(claim + (f", given that {' and '.join(reasons)}" if reasons else ""))


def is_long(size: Expr, slack: int = 1) -> bool:
    if not size.symbols:
        return False
    has_many = next(islice(size.atoms(), slack * MAX_ATOMS, None), None) is not None
    return has_many or _nesting(size) > slack * MAX_NESTING


def _nesting(size: Expr) -> int:
    args = (arg for monomial in size.terms for atom in monomial for arg in atom.args)
    return max((1 + _nesting(arg) for arg in args), default=0)


def _safe_to_evaluate(size: Expr) -> Expr:
    """With no divisor under 1. Definitions are computed before any condition is checked."""

    def guard(atom: Atom) -> Expr | None:
        args = [_safe_to_evaluate(arg) for arg in atom.args]
        if atom.kind in ("floordiv", "mod"):
            args[1] = maximum(args[1], 1)
        return None if tuple(args) == atom.args else apply(atom.kind, args)

    return size.map_atoms(guard)
