"""What the ranges of its symbols say about an expression: proofs, and simpler forms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from ap_dialects.expr import Atom, Expr, Int, Role, apply, divide_exactly, expr, from_atom, total

Interval = tuple[float, float]
"""Inclusive. The ends are integers or infinite."""

_PROOF_DEPTH = 4

MAX_DATA_DEPENDENT = 2**40
"""The limit, in both directions, for an integer that is read from data."""


def least_value(name: str) -> int:
    """V0, V1, ... are integers read from data. No other symbol is negative."""
    return -MAX_DATA_DEPENDENT if Role.of(name) is Role.INTEGER else 0


@dataclass
class Ranges:
    """A symbol in `bounds` is an index between two inclusive ends. Any other is a size, which is
    at least its entry in `minimum`, or else `least_value`."""

    bounds: dict[str, tuple[Expr, Expr]] = field(default_factory=dict[str, tuple[Expr, Expr]])
    minimum: Mapping[str, int] = field(default_factory=dict[str, int])

    def proves(self, low: Int, high: Int) -> bool:
        """Whether low <= high always holds. False means "not proved"."""
        return self._non_negative(expr(high) - low, _PROOF_DEPTH)

    def within(self, index: Expr, size: Int) -> bool:
        return self.proves(0, index) and self.proves(index + 1, size)

    def interval(self, value: Expr) -> Interval:
        low = high = 0
        for monomial, factor in value.terms.items():
            term: Interval = (factor, factor)
            for atom in monomial:
                ends = self._atom_interval(atom)
                corners = [a * b if a and b else 0 for a in term for b in ends]
                term = min(corners), max(corners)
            low, high = low + term[0], high + term[1]
        return low, high

    def simplify(self, value: Expr) -> Expr:
        """Remove the divisions, remainders and extrema that the ranges decide."""
        if all(atom.kind == "symbol" for monomial in value.terms for atom in monomial):
            return value
        return _recombine(self._drop_idle_flags(value.map_atoms(self._simplify_atom)))

    def _drop_idle_flags(self, value: Expr) -> Expr:
        """i * varies(n) == i where 0 <= i < n, since i is 0 if n is 1."""
        if all(atom.kind != "varies" for monomial in value.terms for atom in monomial):
            return value
        parts: list[Expr] = []
        for monomial, factor in value.terms.items():
            ranges = [self.bounds[atom] for atom in monomial if atom in self.bounds]
            idle = [(last + 1,) for first, last in ranges if first == 0]
            kept = (atom for atom in monomial if atom.kind != "varies" or atom.args not in idle)
            parts.append(Expr({tuple(kept): factor}))
        return total(parts)

    def _is_index(self, value: Atom | Expr) -> bool:
        return not self.bounds.keys().isdisjoint(value.symbols)

    def _atom_interval(self, atom: Atom) -> Interval:
        if atom in self.bounds:
            first, last = self.bounds[atom]
            return self.interval(first)[0], self.interval(last)[1]
        if atom.kind == "symbol":
            return self.minimum.get(atom, least_value(atom)), math.inf
        args = [self.interval(arg) for arg in atom.args]
        lows = [low for low, _ in args]
        highs = [high for _, high in args]
        match atom.kind:
            case "floordiv":
                least, most = max(lows[1], 1), max(highs[1], 1)
                return (
                    _floor_ratio(lows[0], most if lows[0] >= 0 else least),
                    _floor_ratio(highs[0], least if highs[0] >= 0 else most),
                )
            case "mod":
                return 0, highs[1] - 1
            case "min":
                return min(lows), min(highs)
            case "max":
                return max(lows), max(highs)
            case "broadcast":
                return min(lows), max(highs)
            case "varies":
                return 0, 1

    def _non_negative(self, value: Expr, depth: int) -> bool:
        low, high = self.interval(value)
        if low >= 0 or high < 0 or depth == 0:
            return low >= 0
        least = self._extreme(value, upper=False) if self._is_index(value) else None
        if least is not None and self._non_negative(least, depth - 1):
            return True
        for monomial, factor in value.terms.items():
            if len(monomial) != 1:
                continue
            [atom] = monomial
            rest = value - from_atom(atom) * factor
            if atom.kind in ("min", "max"):
                cases = (self._non_negative(rest + arg * factor, depth - 1) for arg in atom.args)
                return any(cases) if (atom.kind == "max") == (factor > 0) else all(cases)
            if atom.kind == "floordiv" and (divisor := atom.args[1].static) is not None:
                # x - d < d * (x // d) <= x, and an integer above -1 is at least 0.
                bound = atom.args[0] - (divisor - 1 if factor > 0 else 0)
                return self._non_negative(rest * divisor + bound * factor + divisor - 1, depth - 1)
        return False

    def _extreme(self, value: Expr, upper: bool) -> Expr | None:
        """A bound in sizes alone."""
        parts: list[Expr] = []
        for monomial, factor in value.terms.items():
            indices = [atom for atom in monomial if self._is_index(atom)]
            part = Expr({tuple(atom for atom in monomial if atom not in indices): factor})
            signed = [a for a in monomial if len(indices) > 1 or (indices and a not in indices)]
            if any(self._atom_interval(atom)[0] < 0 for atom in signed):
                return None
            for atom in indices:
                end = self._atom_extreme(atom, upper == (factor > 0))
                if end is None or (len(indices) > 1 and self.interval(end)[0] < 0):
                    return None
                part *= end
            parts.append(part)
        return total(parts)

    def _atom_extreme(self, atom: Atom, upper: bool) -> Expr | None:
        if atom.kind == "symbol":
            first, last = self.bounds[atom]
            return self._extreme(last if upper else first, upper)
        if atom.kind == "mod":
            return self._extreme(atom.args[1] - 1, upper) if upper else expr(0)
        monotone = atom.kind in ("min", "max") or (
            atom.kind == "floordiv" and not self._is_index(atom.args[1])
        )
        ends = [end for arg in atom.args if (end := self._extreme(arg, upper)) is not None]
        return apply(atom.kind, ends) if monotone and len(ends) == len(atom.args) else None

    def _simplify_atom(self, atom: Atom) -> Expr | None:
        # An index context leaves sizes alone, so that they stay equal to those in types.
        if atom.kind == "symbol" or (self.bounds and not self._is_index(atom)):
            return None
        return self._simplify_call(atom)

    def _simplify_call(self, atom: Atom) -> Expr:
        args = [self.simplify(arg) for arg in atom.args]
        if atom.kind in ("floordiv", "mod"):
            quotient, remainder = self._divide(args[0], args[1])
            return remainder if atom.kind == "mod" else quotient
        if atom.kind in ("min", "max"):
            sign = 1 if atom.kind == "min" else -1
            for arg in list(args):
                if any(o is not arg and self.proves(o * sign, arg * sign) for o in args):
                    args.remove(arg)
        return apply(atom.kind, args)

    def _divide(self, value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        low = self.interval(value)[0]
        whole = int(low) // int(divisor) if divisor.static and low > -math.inf else 0
        if self.within(value - divisor * whole, divisor):
            return expr(whole), value - divisor * whole
        # (u * x + y) // (u * d) == x // d where 0 <= y < u.
        for unit in self._units(value, divisor):
            parts = {m: divide_exactly(Expr({m: f}), unit) for m, f in value.terms.items() if m}
            high = total(part for part in parts.values() if part is not None)
            high += value.offset // int(unit) if unit.static else 0
            periods = divide_exactly(divisor, unit)
            rest = value - high * unit
            if periods is not None and self.within(rest, unit):
                quotient, remainder = self._divide(high, periods)
                return quotient, remainder * unit + rest
        return value // divisor, value % divisor

    def _units(self, value: Expr, divisor: Expr) -> list[Expr]:
        """The factors that a term of `value` shares with the divisor."""
        common = math.gcd(*divisor.terms.values())
        units: dict[Expr, None] = {}
        for monomial, factor in value.terms.items():
            if monomial:
                sizes = tuple(a for a in monomial if all(a in m for m in divisor.terms))
                units[Expr({sizes: math.gcd(factor, common)})] = None
        return [unit for unit in units if unit != 1]


class FixedRanges(Ranges):
    """For symbols that never change their bounds, so that answers can be remembered."""

    def __init__(self, minimum: Mapping[str, int] = {}) -> None:
        super().__init__(minimum=minimum)
        for method in (self.interval, self.simplify, self.proves, self._simplify_call):
            setattr(self, method.__name__, cache(method))


def _floor_ratio(value: float, divisor: float) -> float:
    return value if math.isinf(value) else value // divisor


def _recombine(value: Expr) -> Expr:
    """d * (x // d) + x % d == x, which undoes a reshape when indices become an offset."""
    for atom in sorted({a for monomial in value.terms for a in monomial if a.kind == "mod"}):
        x, d = atom.args
        expanded = value.map_atoms({atom: x - d * (x // d)}.get)
        others = _divisions(value) - {atom} - _divisions(x // d)
        if _divisions(expanded) <= others | _divisions(x):
            return _recombine(expanded)
    return value


def _divisions(value: Expr) -> set[Atom]:
    """Those that are factors of its terms."""
    return {a for monomial in value.terms for a in monomial if a.kind in ("floordiv", "mod")}
