"""Simulated device memory, which catches what a GPU would punish only now and then.

Each cell remembers who last wrote it and who last read it, and in which epoch. For shared memory
an epoch ends at a barrier, and for global memory with the launch.
"""

from dataclasses import dataclass

import numpy as np

UNWRITTEN, IN_FLIGHT = -1, -2
THREAD_BITS = 32


class Fault(Exception):
    """A kernel did something whose outcome on a GPU is not defined."""


class Memory:
    """`cell` is the size of the least access. With None, only bounds and alignment are checked."""

    def __init__(self, name, data, cell=None, is_writable=True):
        self.name, self.data, self.cell, self.is_writable = name, data, cell, is_writable
        if cell:
            self.writers = np.full(len(data) // cell, UNWRITTEN)
            self.readers = np.full(len(data) // cell, UNWRITTEN)

    def _units(self, offsets, size):
        if (offsets & size - 1).any():
            raise Fault(f"an access of {size} bytes to {self.name} is misaligned")
        return offsets // size

    def _as_units(self, size):
        return self.data[: len(self.data) // size * size].view(f"V{size}")

    def _cells(self, stamps, size):
        count = size // self.cell
        return stamps[: len(stamps) // count * count].reshape(-1, count)

    def _expect_no_race(self, earlier, stamps, what):
        difference = earlier ^ stamps[:, None]
        if ((difference > 0) & (difference < 1 << THREAD_BITS)).any():
            raise Fault(f"a race in {self.name}: {what} with no barrier between")

    def read(self, offsets, size, stamps):
        units = self._units(offsets, size)
        if self.cell:
            writers = self._cells(self.writers, size).take(units, 0)
            if (least := writers.min(initial=0)) < 0:
                why = "nothing wrote" if least == UNWRITTEN else "a copy has yet to reach"
                raise Fault(f"a read of {self.name} that {why}")
            self._expect_no_race(writers, stamps, "a write and a read")
            self._cells(self.readers, size)[units] = stamps[:, None]
        return self._as_units(size).take(units)

    def claim(self, offsets, size, stamps, is_later=False):
        """Check and record a write, whose data with `is_later` is yet to arrive."""
        if not self.is_writable:
            raise Fault(f"a write to {self.name}")
        if self.cell:
            units, writers = self._units(offsets, size), self._cells(self.writers, size)
            if (writers[units] == IN_FLIGHT).any():
                raise Fault(f"a write to {self.name} that a copy has yet to reach")
            self._expect_no_race(writers[units], stamps, "two writes")
            self._expect_no_race(
                self._cells(self.readers, size)[units], stamps, "a read and a write"
            )
            writers[units] = stamps[:, None]
            self._expect_no_race(writers[units], stamps, "two writes")
            if is_later:
                writers[units] = IN_FLIGHT

    def fill(self, offsets, values, stamps):
        """The data of a write that has been claimed."""
        units = self._units(offsets, values.itemsize)
        self._as_units(values.itemsize)[units] = values
        if self.cell:
            self._cells(self.writers, values.itemsize)[units] = stamps[:, None]


@dataclass(frozen=True)
class Pointer:
    """In bytes. An access must lie from `start` to `stop`. Each may differ by block and thread."""

    memory: Memory
    offset: np.ndarray | int
    start: np.ndarray | int
    stop: np.ndarray | int

    def moved(self, distance):
        return Pointer(self.memory, self.offset + distance, self.start, self.stop)


def bank_conflicts(offsets, size):
    """The passes that warps need for an access to shared memory, beyond the fewest possible."""
    together = min(128 // size, 32)
    words = offsets.reshape(-1, together, 1) // 4 + np.arange(max(size // 4, 1))
    words = np.sort(words.reshape(len(words), -1))
    is_new = np.diff(words, prepend=-1) > 0
    per_bank = ((words[..., None] % 32 == np.arange(32)) & is_new[..., None]).sum(1)
    return int((per_bank.max(1) - 1).sum())
