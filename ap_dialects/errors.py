"""What the dialects and passes raise about a program. `xdsl-opt` reports these as diagnostics."""

from xdsl.utils.exceptions import DiagnosticException


class InvalidProgram(DiagnosticException):
    """The program is wrong whatever its inputs are."""


class Unsupported(DiagnosticException):
    """The program may be right, but uses something that the compiler does not implement."""
