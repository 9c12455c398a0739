"""Where an op came from, for errors to say: its place in IR text, or the Paddle ops behind it."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, Operation
from xdsl.parser import AttrParser

from ap_dialects.errors import blamed_on
from ap_dialects.expr import CACHE_SIZE
from ap_dialects.support.text import text_attr, text_of


@lru_cache(maxsize=1)
def _line_starts(text: str) -> list[int]:
    """xDSL counts the lines anew for each position."""
    return [0, *(match.end() for match in re.finditer("\n", text))]


def location_before(parser: AttrParser, word: str) -> FileLineColLoc:
    """Of the word that the parser has just passed. A dialect's name may have been left out."""
    source = parser.lexer.input
    _, _, short = word.rpartition(".")
    position = source.content.rfind(short, 0, parser.pos)
    end = position + len(short)
    if source.content.endswith(word, 0, end):
        position = end - len(word)
    return location_at(parser, position)


def location_at(parser: AttrParser, position: int) -> FileLineColLoc:
    source = parser.lexer.input
    starts = _line_starts(source.content)
    line = bisect_right(starts, position)
    column = position - starts[line - 1] + 1
    return FileLineColLoc(text_attr(source.name), IntAttr(line), IntAttr(column))


def _position(location: Attribute) -> str | None:
    if not isinstance(location, FileLineColLoc):
        return None
    return f"{text_of(location.filename)}:{location.line.data}:{location.column.data}"


def place(op: Operation, location: Attribute | None = None) -> str:
    """`model.mlir:3:8: pd_op.relu (%y)`, or as much of that as is known."""
    symbol = op.properties.get("sym_name")
    name = f"{op.name} @{symbol.data}" if isinstance(symbol, StringAttr) else origin(op)
    position = _position(location or op.location)
    return f"{position}: {name}" if position else name


def blamed_on_line(op: Operation) -> AbstractContextManager[None]:
    """Puts the op's position in front of an error that already names the op."""
    position = _position(op.location)
    return blamed_on(position) if position else nullcontext()


@lru_cache(maxsize=CACHE_SIZE)
def named_location(name: str) -> LocationAttr:
    return NameLoc(text_attr(name), NoneAttr())


def fused_location(ops: Iterable[Operation]) -> LocationAttr:
    names = dict.fromkeys(name for op in ops for name in origins(op.location))
    return FusedLoc(ArrayAttr(map(named_location, names)), NoneAttr())


def origins(location: Attribute) -> list[str]:
    """The names of the Paddle ops behind a location."""
    if isinstance(location, FusedLoc):
        parts = cast(ArrayAttr[Attribute], location.locations)
        return [name for part in parts for name in origins(part)]
    return [text_of(location.desc)] if isinstance(location, NameLoc) else []


def origin(op: Operation) -> str:
    """What to call an op in a message."""
    hint = op.results[0].name_hint if op.results else None
    own_name = f"{op.name} (%{hint})" if hint else op.name
    return ", ".join(origins(op.location)) or own_name


def location_of(op: Operation) -> LocationAttr:
    """For what is made from an op: its location, or in hand-written IR its name."""
    return op.location if origins(op.location) else named_location(origin(op))
