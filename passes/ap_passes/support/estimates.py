"""Guesses about unknown sizes. They steer choices that affect only speed or memory."""

from ap_dialects.expr import Int, expr

TYPICAL_SIZE = 256


def typical(size: Int) -> int:
    size = expr(size)
    return int(size.substitute(dict.fromkeys(size.symbols, TYPICAL_SIZE)))
