"""One integer algebra for sizes and indices.

An `Expr` is a sum of products of atoms with integer coefficients, in a canonical form: equal
forms mean equal values, while different forms mean nothing. Divisors must be positive.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import lru_cache, reduce
from typing import Any, Literal, TypeAlias

from ap_dialects.errors import Unsupported

Kind: TypeAlias = Literal["symbol", "floordiv", "mod", "min", "max", "broadcast", "varies"]

MAX_ATOM_LENGTH = 40_000
CACHE_SIZE = 1 << 16
"""Each pass asks what the one before did, so a cache has to hold a whole large model."""


class Role(Enum):
    """What a symbol stands for. In IR text that is its first letter, and a number follows."""

    SIZE = "S"
    INTEGER = "V"
    """Read from data, and perhaps negative."""
    COORDINATE = "i"
    OPERAND = "d"
    """One of an op's index operands."""
    LOOP_INDEX = "t"
    """Or any other index that a kernel computes."""
    DERIVED = "D"
    """A size that the host computes for a kernel."""

    def name_of(self, number: int) -> str:
        return f"{self._value_}{number}"

    @staticmethod
    def of(name: str) -> Role:
        return _ROLES.get(name[0], Role.SIZE)


_ROLES = {role.value: role for role in Role}


class Atom(str):
    """A symbol or a non-polynomial function of expressions. It is its own canonical text."""

    kind: Kind
    args: tuple[Expr, ...]
    symbols: frozenset[str]

    @staticmethod
    def make(kind: Kind, *args: Expr, name: str = "") -> Atom:
        atom = Atom(name or _format_call(kind, args, python=False))
        if len(atom) > MAX_ATOM_LENGTH:
            raise Unsupported(f"a size takes over {MAX_ATOM_LENGTH} characters to write down")
        atom.kind = kind
        atom.args = args
        atom.symbols = frozenset([name] if name else (s for arg in args for s in arg.symbols))
        return atom


Monomial: TypeAlias = tuple[Atom, ...]
_NO_SYMBOLS = frozenset[str]()


class Expr:
    """Immutable. This is the compiler's hottest code, so common cases take short cuts."""

    __slots__ = ("_hash", "offset", "symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        nonzero: dict[Monomial, int] = {}
        symbols = _NO_SYMBOLS
        for monomial, factor in terms.items():
            if factor:
                nonzero[monomial] = factor
                for atom in monomial:
                    symbols = symbols | atom.symbols if symbols else atom.symbols
        self.terms = nonzero
        self.symbols = symbols
        self.offset = nonzero.get((), 0)
        """The constant term."""
        self._hash: int | None = None

    @property
    def depends_on_coordinates(self) -> bool:
        return any(Role.of(name) is Role.COORDINATE for name in self.symbols)

    @property
    def depends_on_sizes(self) -> bool:
        return any(Role.of(name) is not Role.COORDINATE for name in self.symbols)

    @property
    def static(self) -> int | None:
        return None if self.symbols else self.offset

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression consists of, if it is just that."""
        if len(self.terms) != 1:
            return None
        [(monomial, factor)] = self.terms.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 else None

    @property
    def is_symbol(self) -> bool:
        return self.atom is not None and self.atom.kind == "symbol"

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones included."""
        for monomial in self.terms:
            for atom in monomial:
                yield atom
                for arg in atom.args:
                    yield from arg.atoms()

    def __int__(self) -> int:
        if self.symbols:
            raise Unsupported(f"needs a constant where the value is {self.python()}")
        return self.offset

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.terms == other.terms
        return not self.symbols and isinstance(other, int) and self.offset == other

    def __ne__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.terms != other.terms
        return bool(self.symbols) or not isinstance(other, int) or self.offset != other

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()) if self.symbols else self.offset)
        return self._hash

    def __reduce__(self) -> tuple[type[Expr], tuple[object]]:
        """Without its hash, which differs from one process to the next."""
        return Expr, (self.terms,)

    def __add__(self, other: Int) -> Expr:
        return self._plus(expr(other), 1)

    __radd__ = __add__

    def _plus(self, other: Expr, sign: int) -> Expr:
        if not other.terms:
            return self
        if not self.symbols and not other.symbols:
            return _constant(self.offset + sign * other.offset)
        if not self.terms and sign == 1:
            return other
        terms = self.terms.copy()
        for monomial, factor in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + sign * factor
        return Expr(terms)

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Int) -> Expr:
        return self._plus(expr(other), -1)

    def __rsub__(self, other: Int) -> Expr:
        return -self + other

    def __mul__(self, other: Int) -> Expr:
        if isinstance(other, int):
            return self._times(other)
        if not other.symbols:
            return self._times(other.offset)
        if not self.symbols:
            return other._times(self.offset)
        terms: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in other.terms.items():
                monomial = _multiply(left, right) if left and right else left or right
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        return Expr(terms)

    __rmul__ = __mul__

    def _times(self, scale: int) -> Expr:
        if scale == 1:
            return self
        if scale == 0 or not self.symbols:
            return _constant(self.offset * scale)
        return Expr({monomial: factor * scale for monomial, factor in self.terms.items()})

    def __floordiv__(self, other: Int) -> Expr:
        return _floordiv(self, expr(other))

    def __mod__(self, other: Int) -> Expr:
        return _mod(self, expr(other))

    def map_atoms(self, replace: Callable[[Atom], Expr | None]) -> Expr:
        """Rebuild with each top-level atom replaced; None keeps an atom."""
        terms: dict[Monomial, int] = {}
        is_changed = False
        for monomial, factor in self.terms.items():
            kept: list[Atom] = []
            new = _ONE
            for atom in monomial:
                if (replacement := replace(atom)) is None:
                    kept.append(atom)
                else:
                    new = replacement if new is _ONE else new * replacement
                    is_changed = True
            for atoms, scale in new.terms.items():
                key = _multiply(tuple(kept), atoms) if kept and atoms else atoms or tuple(kept)
                terms[key] = terms.get(key, 0) + factor * scale
        return Expr(terms) if is_changed else self

    def substitute(self, values: Mapping[str, Int]) -> Expr:
        def replace(atom: Atom) -> Expr | None:
            if names.isdisjoint(atom.symbols):
                return None
            if atom.kind == "symbol":
                return expr(values[atom])
            return apply(atom.kind, [arg.substitute(values) for arg in atom.args])

        names = values.keys()
        return self if names.isdisjoint(self.symbols) else self.map_atoms(replace)

    def stride(self, name: str) -> Expr | None:
        """The factor of a symbol, or None where the expression is not linear in it."""
        terms: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            if users := [atom for atom in monomial if name in atom.symbols]:
                if users != [name]:
                    return None
                terms[tuple(atom for atom in monomial if atom != name)] = factor
        return Expr(terms)

    def evaluate(self, values: Mapping[str, Any], functions: Mapping[str, Any]) -> Any:
        """The value in another arithmetic, such as NumPy's, given a function for each kind."""

        def of(atom: Atom) -> Any:
            if atom.kind == "symbol":
                return values[atom]
            args = [arg.evaluate(values, functions) for arg in atom.args]
            function = functions[atom.kind]
            return function(*args) if len(args) == 1 else reduce(function, args)

        return sum(math.prod(map(of, m), start=factor) for m, factor in self.terms.items())

    def python(self, names: Mapping[str, str] | None = None) -> str:
        """As Python source, with other `names` for some symbols. `str` gives the IR's syntax, in
        which `//` would start a comment."""
        inner = (self - self.offset).atom  # max(a - 1, 0) + 1 reads better as max(a, 1)
        plain = apply(inner.kind, [self]) if inner and inner.kind in ("min", "max") else self
        text = _format(plain, python=True)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text) if names else text

    def __repr__(self) -> str:
        return _format(self, python=False)


Int: TypeAlias = Expr | int


@lru_cache(maxsize=CACHE_SIZE)
def _constant(value: int) -> Expr:
    return Expr({(): value})


_ONE = _constant(1)


def expr(value: Int) -> Expr:
    return value if isinstance(value, Expr) else _constant(int(value))


def from_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


@lru_cache(maxsize=CACHE_SIZE)
def symbol(name: str) -> Expr:
    return from_atom(Atom.make("symbol", name=name))


def total(values: Iterable[Int]) -> Expr:
    terms: dict[Monomial, int] = {}
    for value in values:
        for monomial, factor in expr(value).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return Expr(terms)


def product(values: Iterable[Int]) -> Expr:
    return math.prod(map(expr, values), start=expr(1))


def ceil_div(value: Int, divisor: Int) -> Expr:
    return (expr(value) + divisor - 1) // divisor


def round_up(value: Int, multiple: int) -> Expr:
    return ceil_div(value, multiple) * multiple


def minimum(*values: Int) -> Expr:
    return _extremum("min", values)


def maximum(*values: Int) -> Expr:
    return _extremum("max", values)


def broadcast(*sizes: Int) -> Expr:
    """The size that `sizes`, each equal to it or 1, broadcast to. Chains stay one flat set."""
    distinct = _flattened("broadcast", sizes) - {expr(1)}
    return _variadic("broadcast", distinct) if distinct else expr(1)


def varies(size: Int) -> Expr:
    """0 where `size` is 1 and else 1: the stride along an axis that may be broadcast."""
    size = expr(size)
    return from_atom(Atom.make("varies", size)) if size.symbols else expr(size != 1)


def apply(kind: Kind, args: list[Expr]) -> Expr:
    return _BUILDERS[kind](*args)


@lru_cache(maxsize=CACHE_SIZE)
def divide_exactly(value: Expr, divisor: Expr) -> Expr | None:
    """The polynomial q with q * divisor == value, if there is one."""
    if divisor == 0:
        return None
    quotient, rest = _long_division(value, divisor)
    return quotient if rest == 0 else None


@lru_cache(maxsize=CACHE_SIZE)
def _multiply(left: Monomial, right: Monomial) -> Monomial:
    atoms = sorted(left + right)
    flags = {atom: _flattened("broadcast", atom.args) for atom in atoms if atom.kind == "varies"}
    if not flags:
        return tuple(atoms)
    # A flag is 0 or 1, and varies(a) implies varies(broadcast(a, b)).
    needed = [a for a, sizes in flags.items() if not any(s < sizes for s in flags.values())]
    return tuple(sorted([atom for atom in atoms if atom not in flags] + needed))


def _flattened(kind: Kind, values: Iterable[Int]) -> set[Expr]:
    flat: set[Expr] = set()
    for value in map(expr, values):
        shift = 0 if kind == "broadcast" else value.offset  # max(a, b) + c == max(a + c, b + c)
        atom = (value - shift).atom
        flat.update([arg + shift for arg in atom.args] if atom and atom.kind == kind else [value])
    return flat


def _variadic(kind: Kind, values: Iterable[Expr]) -> Expr:
    args = sorted(values, key=lambda value: (not value.symbols, repr(value)))
    if len(args) == 1 or not args[0].symbols:
        return args[0]
    return from_atom(Atom.make(kind, *args))


@lru_cache(maxsize=CACHE_SIZE)
def _extremum(kind: Literal["min", "max"], values: tuple[Int, ...]) -> Expr:
    best: dict[Expr, Expr] = {}  # of values that differ by a constant, only one can win
    pick = min if kind == "min" else max
    for value in _flattened(kind, values):
        variable = value - value.offset
        best[variable] = pick(value, best.get(variable, value), key=lambda v: v.offset)
    return _variadic(kind, best.values())


def _long_division(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with value == q * divisor + r, where the leading term divides no term of r."""

    def order(monomial: Monomial) -> tuple[int, Monomial]:
        return len(monomial), monomial[::-1]

    lead = max(divisor.terms, key=order)
    lead_atoms = Counter(lead)
    lead_factor = divisor.terms[lead]
    quotient, rest = expr(0), value
    kept: dict[Monomial, int] = {}
    while rest.terms:
        monomial = max(rest.terms, key=order)
        factor = rest.terms[monomial]
        atoms = Counter(monomial)
        if factor % lead_factor == 0 and lead_atoms <= atoms:
            step = Expr({tuple(sorted((atoms - lead_atoms).elements())): factor // lead_factor})
            quotient += step
            rest -= step * divisor
        else:
            kept[monomial] = kept.get(monomial, 0) + factor
            rest -= Expr({monomial: factor})
    return quotient, Expr(kept)


def _split(value: Expr, divisor: Expr) -> tuple[Expr, Expr, int]:
    """(q, r, g) with value == q * divisor + r; g divides the divisor and r's variable terms."""
    if (size := divisor.static) is None:
        quotient, rest = _long_division(value, divisor)
        if len(rest.terms) >= len(value.terms):
            quotient, rest = expr(0), value
    elif size <= 0:
        raise ZeroDivisionError(f"{value} is divided by {size}")
    else:
        whole = {m: f // size for m, f in value.terms.items() if f % size == 0 or not m}
        quotient = Expr(whole)
        rest = value - quotient * size
    factors = [factor for monomial, factor in rest.terms.items() if monomial]
    return quotient, rest, math.gcd(*divisor.terms.values(), *factors)


def _scale_down(value: Expr, common: int) -> Expr:
    return Expr({monomial: factor // common for monomial, factor in value.terms.items()})


@lru_cache(maxsize=CACHE_SIZE)
def _floordiv(value: Expr, divisor: Expr) -> Expr:
    quotient, rest, common = _split(value, divisor)
    if rest in (0, -1):
        return quotient + rest
    if not rest.symbols and not divisor.symbols:
        return quotient
    if common > 1:
        return quotient + _scale_down(rest, common) // _scale_down(divisor, common)
    if (inner := (rest - rest.offset).atom) is not None:
        if inner.kind == "floordiv":  # (x // e + c) // d == (x + c * e) // (e * d)
            x, e = inner.args
            return quotient + (x + e * rest.offset) // (e * divisor)
        if inner.kind == "max" and not (divisor.symbols or inner.args[-1].symbols):
            # Division is monotone. This keeps the sizes after a chain of poolings flat.
            return quotient + maximum(*((arg + rest.offset) // divisor for arg in inner.args))
        if inner.kind == "mod" and rest.offset == 0:  # x % (d * b) // d == x // d % b
            x, period = inner.args
            if (periods := divide_exactly(period, divisor)) is not None:
                return quotient + x // divisor % periods
    return quotient + from_atom(Atom.make("floordiv", rest, divisor))


@lru_cache(maxsize=CACHE_SIZE)
def _mod(value: Expr, divisor: Expr) -> Expr:
    _, rest, common = _split(value, divisor)
    if rest == 0 or (not rest.symbols and not divisor.symbols):
        return rest
    if common > 1:
        low = rest.offset % common
        return _scale_down(rest, common) % _scale_down(divisor, common) * common + low
    inner = rest.atom
    if inner and inner.kind == "mod" and divide_exactly(inner.args[1], divisor) is not None:
        return inner.args[0] % divisor
    return from_atom(Atom.make("mod", rest, divisor))


_BUILDERS: dict[Kind, Callable[..., Expr]] = {
    "floordiv": _floordiv,
    "mod": _mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "varies": varies,
}
_INFIX = {"floordiv": "//", "mod": "%"}


def _format_call(kind: Kind, args: tuple[Expr, ...], python: bool) -> str:
    texts = [_format(arg, python) for arg in args]
    if kind not in _INFIX:
        return f"{kind}({', '.join(texts)})"
    bare = [
        text.isalnum() or (a.atom and a.atom.kind not in _INFIX)
        for a, text in zip(args, texts, strict=True)
    ]
    left, right = (t if is_bare else f"({t})" for t, is_bare in zip(texts, bare, strict=True))
    return f"{left} {_INFIX[kind] if python else kind} {right}"


def _format(value: Expr, python: bool) -> str:
    text = ""
    for monomial, factor in sorted(value.terms.items(), key=lambda t: (t[1] < 0, not t[0], t[0])):
        alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and text))
        parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        for atom in monomial:
            part = _format_call(atom.kind, atom.args, True) if python and atom.args else str(atom)
            parts.append(f"({part})" if atom.kind in _INFIX and not alone else part)
        if text:
            text += " - " if factor < 0 else " + "
        elif factor < 0:
            text = "-"
        text += " * ".join(parts)
    return text or "0"
