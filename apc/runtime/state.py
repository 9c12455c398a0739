"""The tensors that last from one run to the next."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from apc.runtime.errors import Error
from apc.runtime.memory import Array

Run: TypeAlias = Callable[[Mapping[str, Any]], list[Any]]
"""Takes the state among its inputs, and gives the next state as its last outputs."""


class State:
    """No value is ever written to, and a run replaces them all in one step. So a failed run, a
    fork and a pickle each see the state that the last finished run left."""

    def __init__(
        self, initial: Mapping[str, Array], values: Mapping[str, Any] | None = None
    ) -> None:
        self._initial = initial
        self._values: Mapping[str, Any] = values or initial
        self._locks: dict[int, threading.RLock] = {}

    def advance(self, run: Run, feed: Mapping[str, Any]) -> list[Any]:
        with self._lock():
            before = self._values
            outputs = run({**feed, **before})
            if self._values is not before:
                raise Error("a signal handler changed the state in mid-run, so this run is dropped")
            public = len(outputs) - len(before)
            self._values = dict(zip(before, outputs[public:], strict=True))
        return outputs[:public]

    def reset(self) -> None:
        with self._lock():
            self._values = self._initial

    def _lock(self) -> AbstractContextManager[bool]:
        """One for each process, since a forked child lacks the thread that may hold its parent's.
        It is reentrant, so that a signal handler cannot wait for its own thread."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def __reduce__(self) -> tuple[type["State"], tuple[object, ...]]:
        on_host = {name: np.asarray(value) for name, value in self._values.items()}
        return State, (self._initial, on_host)
