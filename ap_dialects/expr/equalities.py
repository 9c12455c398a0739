"""What follows from equations between products of sizes."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import reduce

from ap_dialects.expr import Expr, divide_exactly
from ap_dialects.ranges import Ranges

_MAX_FORMS = 32


def cancel(left: Expr, right: Expr, ranges: Ranges) -> tuple[Expr, Expr]:
    """Both sides without their common factor. One that may be zero has to stay."""
    terms = [*left.terms.items(), *right.terms.items()]
    if not terms:
        return left, right
    shared = reduce(lambda a, b: a & b, (Counter(monomial) for monomial, _ in terms))
    positive = (a for a in shared.elements() if ranges.interval(Expr({(a,): 1}))[0] >= 1)
    common = Expr({tuple(sorted(positive)): math.gcd(*(factor for _, factor in terms))})
    if common == 1:
        return left, right
    return divide_exactly(left, common) or left, divide_exactly(right, common) or right


class Equalities:
    """Equations `left == right`, each with the op that needs it."""

    def __init__(self, equations: Iterable[tuple[Expr, Expr, str]]) -> None:
        self._rewrites = [
            (old, new, origin)
            for left, right, origin in equations
            for old, new in ((left, right), (right, left))
            if old.symbols and old != new
        ]
        self._forms: dict[Expr, dict[Expr, tuple[str, ...]]] = {}

    def forms(self, size: Expr) -> dict[Expr, tuple[str, ...]]:
        """Expressions that equal `size`, nearest first, each with the ops that say so."""
        if size not in self._forms:
            forms: dict[Expr, tuple[str, ...]] = {size: ()}
            pending = [size]
            for form in pending:
                for old, new, origin in self._rewrites:
                    factor = divide_exactly(form, old) if old.symbols <= form.symbols else None
                    if factor is None or len(forms) == _MAX_FORMS or factor * new in forms:
                        continue
                    pending.append(factor * new)
                    forms[factor * new] = (*forms[form], origin)
            self._forms[size] = forms
        return self._forms[size]
