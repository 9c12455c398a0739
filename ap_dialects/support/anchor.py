"""What a primitive that needs a loop nest shares with an op that is kept whole."""

from ap_dialects.support.syntax import CompactOp


class Anchor(CompactOp):
    """An op that a schedule writes the loops of. The rest of its fusion is placed around them."""
