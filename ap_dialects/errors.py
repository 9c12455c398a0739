"""What the dialects and passes raise about a program. `xdsl-opt` reports these as diagnostics."""

from collections.abc import Collection, Generator
from contextlib import contextmanager
from difflib import get_close_matches

from xdsl.utils.exceptions import DiagnosticException

_MAX_LISTED = 16


class InvalidProgram(DiagnosticException):
    """The program is wrong whatever its inputs are."""


class Unsupported(DiagnosticException):
    """The program may be right, but uses something that the compiler does not implement."""


@contextmanager
def blamed_on(place: object) -> Generator[None]:
    """Puts the place in front of either error."""
    try:
        yield
    except (InvalidProgram, Unsupported) as error:
        raise type(error)(f"{place}: {error}") from error


def unknown_name(kind: str, name: object, known: Collection[str]) -> InvalidProgram:
    """With the nearest right spelling, or else all of them if they are few."""
    message = f"there is no {kind} {name}"
    spellings = {spelling.lower(): spelling for spelling in known}
    if nearest := get_close_matches(str(name).lower(), spellings, n=1):
        message += f"; did you mean {spellings[nearest[0]]}?"
    elif 0 < len(known) <= _MAX_LISTED:
        message += f", only {', '.join(known)}"
    return InvalidProgram(message)
