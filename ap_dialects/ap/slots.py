"""Where the memory plan puts a result."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer


class Storage(Enum):
    ARENA = "arena"
    """A part of the arena, whose size the inputs' shapes decide."""
    GROWABLE = "growable"
    """A buffer that grows in mid-run, and is handed on by swapping two addresses."""
    OUTPUT = "output"
    """Memory that the caller owns."""


class Slot(NamedTuple):
    storage: Storage
    number: int

    def __str__(self) -> str:
        if self.storage is Storage.ARENA:
            return str(self.number)
        return f"{self.storage.value} {self.number}"


@irdl_attr_definition
class SlotsAttr(Data[tuple[Slot, ...]]):
    """A slot for each result. In `[0, growable 1, output 0]`, a bare number is in the arena."""

    name = "ap.slots"

    @staticmethod
    def of(slots: Iterable[Slot]) -> "SlotsAttr":
        return SlotsAttr(tuple(slots))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Slot, ...]:
        return _parse_list(parser, parser.Delimiter.ANGLE)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


def print_slots(printer: Printer, slots: SlotsAttr | None) -> None:
    if slots is not None:
        printer.print_string(f" slots [{', '.join(map(str, slots.data))}]")


def parse_slots(parser: AttrParser) -> SlotsAttr | None:
    if parser.parse_optional_keyword("slots") is None:
        return None
    return SlotsAttr(_parse_list(parser, parser.Delimiter.SQUARE))


def _parse_list(parser: AttrParser, delimiter: AttrParser.Delimiter) -> tuple[Slot, ...]:
    def parse_slot() -> Slot:
        word = parser.parse_optional_keyword_in([storage.value for storage in Storage])
        storage = Storage(word) if word else Storage.ARENA
        return Slot(storage, parser.parse_integer(allow_negative=False))

    return tuple(parser.parse_comma_separated_list(delimiter, parse_slot))
