"""The ways in which a run can fail, and where it leaves the values that their messages show.

Threads that fail at once need no atomics. Each check has two words of its own at the start of the
arena, and within a launch only the first differs between threads. So whichever failure's number is
left in the status, its words belong together.
"""

from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ap_dialects import ap
from ap_dialects.expr import Expr, expr, round_up
from ap_dialects.tensors import INT64
from ap_passes.kernel.builder import Buffer, Builder, Memory
from ap_passes.kernel.values import Value

_DETAIL_BYTES = 2 * INT64.itemsize
_ALIGNMENT = 256
"""Of a GPU's arena, which what follows the details thus keeps."""


class Detail(NamedTuple):
    text: str
    """It has a `{}` for each value."""
    values: tuple[Value, Value]


class Failures:
    """A check is an op in a kernel, or None for the entry point's, which end the run at once."""

    def __init__(self, main: FuncOp) -> None:
        checks = [op for op in main.walk() if _shows_values(op)]
        in_kernels: list[Operation] = [op for op in checks if isinstance(op, ap.Primitive)]
        self._offsets = {op: n * _DETAIL_BYTES for n, op in enumerate([None, *in_kernels])}
        used = len(self._offsets) * _DETAIL_BYTES if checks else 0
        self.arena_bytes: Expr = expr(round_up(used, _ALIGNMENT))
        self._numbers: dict[tuple[str, str | None, Operation | None], int] = {}

    def number(self, message: str, detail: Detail | None, check: Operation | None) -> int:
        key = (message, detail.text, check) if detail else (message, None, None)
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def buffer(self, check: Operation | None) -> Buffer:
        return Buffer("arena", expr(self._offsets[check]), INT64)

    def describe(self) -> dict[str, object]:
        """For the interface."""
        details = [
            {"failure": number, "text": text, "offset": self._offsets[check]}
            for (_, text, check), number in self._numbers.items()
            if text is not None
        ]
        messages = [message for message, _, _ in self._numbers]
        return {"failures": messages, **({"failure_details": details} if details else {})}


def store_detail(k: Builder, words: Memory, detail: Detail) -> None:
    for number, value in enumerate(detail.values):
        k.store(words + number, value.cast(INT64))


def _shows_values(op: Operation) -> bool:
    if isinstance(op, ap.LoadOp):
        return op.positions is not None
    return isinstance(op, ap.ScatterOp | ap.CheckIndexOp | ap.FindOp | ap.ControlOp)
