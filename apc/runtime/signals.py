"""Lets Python's signal handlers run during a model's loop, which may never end by itself."""

import ctypes
from collections.abc import Iterator

_POLL = ctypes.CFUNCTYPE(ctypes.c_int64)


class SignalWatch:
    """Native code calls `address` now and then, and is given 1 if a handler has raised."""

    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        polls = _polls(self.raised)
        next(polls)
        self._callback = _POLL(polls.__next__)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0


def _polls(raised: list[BaseException]) -> Iterator[int]:
    """Handlers run as soon as any Python code does. A function would meet them before its `try`,
    and ctypes would swallow the exception; a generator resumes inside it."""
    while True:
        try:
            yield len(raised)
            ctypes.pythonapi.PyErr_CheckSignals()
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)
