"""What the dialects and passes raise about a program. `xdsl-opt` reports these as diagnostics."""

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.utils.exceptions import DiagnosticException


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
