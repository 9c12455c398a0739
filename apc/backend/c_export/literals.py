"""Python's values in C's syntax."""

from collections.abc import Iterable


def string(text: str) -> str:
    """In ASCII and on one line, with nothing that could make an escape or a trigraph."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode("utf-8", "replace")
    )
    return f'"{"".join(escaped)}"'


def braces(items: Iterable[object]) -> str:
    """C has no empty initialiser."""
    return f"{{{', '.join(map(str, items)) or 0}}}"
