"""What is known about a set of symbols, and the questions that this answers."""

import math
from collections.abc import Iterable, Mapping

from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Atom, Expr, Int, apply, divide_exactly, expr, symbol, varies
from ap_dialects.expr.equalities import Equalities, cancel
from ap_dialects.ranges import FixedRanges
from ap_dialects.shape import Condition, dimension_number

_WORDING = {"equals": "equal", "at_least": "be at least", "broadcasts_with": "broadcast with"}


class Facts:
    """A union-find of symbols, with their lower bounds and the equations between them."""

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
        """The union-find: what each merged symbol equals."""
        self.conditions: dict[Condition, str] = {}
        self.ranges = FixedRanges(self.minimum)
        self.revision = 0
        """Grows with each fact that can change an answer."""
        self._equations: list[tuple[Expr, Expr, str]] = []
        self._equalities: Equalities | None = None
        self._mentions: dict[str, list[Condition]] = {}
        self._reasons: dict[str, str] = {}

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
                for arg in args:
                    if self._differ(arg, expr(1)):
                        return arg if atom.kind == "broadcast" else expr(1)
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

    # How facts are kept

    def _revise(self) -> None:
        self.revision += 1
        self._equalities = None
        self.ranges = FixedRanges(self.minimum)

    def _add_equation(self, left: Expr, right: Expr, origin: str) -> None:
        self._equations.append((left, right, origin))
        self._equalities = None

    def _record(self, condition: Condition, origin: str) -> None:
        if condition not in self.conditions:
            self.conditions[condition] = origin
            left, _, right = condition
            for name in self.root(left).symbols | self.root(right).symbols:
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
        if left == right:
            return True, ()
        lefts, rights = self._forms(left), self._forms(right)
        for form in lefts:
            if form in rights:
                return True, lefts[form] + rights[form]
        pairs = [(form, right) for form in lefts]
        pairs += [(left, form) for form in rights if form != right]
        for a, b in pairs:
            if self._differ(a, b):
                return False, lefts[a] + rights[b]
        return None, ()

    def _equate(self, left: Expr, right: Expr, origin: str) -> None:
        """Merge where the equation says that a symbol is a lesser one or a constant."""
        zero = left - right
        inputs = sorted(
            (name for name in zero.symbols if name not in self.definitions),
            key=lambda name: (name in self.data_dependent, dimension_number(name)),
        )
        for name in reversed(inputs):
            if (stride := zero.stride(name)) is not None and not stride.symbols:
                value = divide_exactly(symbol(name) * stride - zero, stride)
                if value is not None and (not value.symbols or self._may_become(name, value)):
                    return self._merge(name, value, origin)
        for name in zero.symbols:
            if zero == varies(symbol(name)) - 1:
                self.not_one.add(name)
                self._reasons[name] = f"{self.describe(symbol(name))} is not 1 for {origin}"
        self._add_equation(left, right, origin)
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
            if name in self.not_one:
                self.not_one.add(root)
            if name in self.names:
                self.names.setdefault(root, self.names[name])
        self._revise()

    def _raise_minimum(self, slack: Expr, origin: str) -> None:
        """Learn from `slack >= 0` where it is a multiple of one symbol, or of its quotient."""
        match list((slack - slack.offset).terms.items()):
            case [((atom,), factor)] if factor > 0:
                least = -(slack.offset // factor)
                known = self.minimum.get(atom, 0)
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
            if name in self._reasons:
                reasons.append(self._reasons[name])
            pending += sorted(self.merged.get(name, expr(0)).symbols.difference(pending))
        return InvalidProgram(claim + (f", given that {' and '.join(reasons)}" if reasons else ""))
