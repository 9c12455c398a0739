"""Reads what `Expr.python` writes, which is how a compiled model describes its sizes."""

import re
from collections import deque
from typing import cast, get_args

from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, Kind, apply, expr, symbol, total

_FUNCTIONS = set(get_args(Kind)) - {"symbol", "floordiv", "mod"}
_TOKEN = re.compile(r"\w+|//|\S")
_PRODUCTS = {"*": Expr.__mul__, "//": Expr.__floordiv__, "%": Expr.__mod__}


def parse_size(text: str) -> Expr:
    """Python's own parser would not do: a long sum is too deep for it."""
    parser = _Parser(text)
    try:
        size = parser.sum()
        parser.expect(_Parser.END)
    except (RecursionError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InvalidProgram(f"the size {text!r} is malformed: {error}") from None
    return size


class _Parser:
    END = "the end"

    def __init__(self, text: str) -> None:
        self._tokens = deque([*_TOKEN.findall(text), self.END])

    def sum(self) -> Expr:
        terms = [self._product()]
        while sign := self._accept("+", "-"):
            terms.append(self._product() if sign == "+" else -self._product())
        return total(terms)

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise ValueError(f"expected {token}, and got {self._tokens[0]}")

    def _accept(self, *choices: str) -> str | None:
        return self._tokens.popleft() if self._tokens[0] in choices else None

    def _product(self) -> Expr:
        value = self._factor()
        while operation := self._accept(*_PRODUCTS):
            value = _PRODUCTS[operation](value, self._factor())
        return value

    def _factor(self) -> Expr:
        if self._accept("-"):
            return -self._factor()
        if self._accept("("):
            value = self.sum()
            self.expect(")")
            return value
        word = self._tokens.popleft()
        if word.isdigit():
            return expr(int(word))
        if not word.isidentifier():
            raise ValueError(f"expected a number or a name, and got {word}")
        if word in _FUNCTIONS and self._accept("("):
            return apply(cast(Kind, word), self._arguments())
        return symbol(word)

    def _arguments(self) -> list[Expr]:
        arguments = [self.sum()]
        while self._accept(","):
            arguments.append(self.sum())
        self.expect(")")
        return arguments
