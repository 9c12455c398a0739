"""When a size is so long that it should get a symbol of its own."""

from functools import lru_cache
from itertools import islice

from ap_dialects.expr import CACHE_SIZE, Expr

MAX_ATOMS = 24
MAX_NESTING = 6
"""A longer or a deeper size gets a symbol too. Some chains double their sizes with each op."""


@lru_cache(maxsize=CACHE_SIZE)
def is_long(size: Expr, slack: int = 1) -> bool:
    if not size.symbols:
        return False
    has_many = next(islice(size.atoms(), slack * MAX_ATOMS, None), None) is not None
    return has_many or _nesting(size) > slack * MAX_NESTING


def _nesting(size: Expr) -> int:
    args = (arg for monomial in size.terms for atom in monomial for arg in atom.args)
    return max((1 + _nesting(arg) for arg in args), default=0)
