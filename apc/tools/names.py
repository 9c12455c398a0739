"""Showing a name from a model."""


def printable(text: str) -> str:
    """A name from a model cannot move the cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
