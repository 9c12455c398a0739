"""The thread pool by itself, with more threads than the machine has, and its atomics counted."""

import ctypes
import random
import sys
import threading
import time

import numpy as np
import pytest

from apc.backend.builder import I64, POINTER, Function
from apc.backend.linker import link
from apc.backend.support import support_objects
from apc.runtime import pool_layout as layout
from apc.runtime.image import LoadedImage
from apc.runtime.memory import address, aligned
from apc.runtime.processor import HOST_ARCHITECTURE
from support import need

THREADS = 64
WORD = ctypes.c_int64
TASK = ctypes.CFUNCTYPE(None, WORD, WORD, WORD, WORD)


class CountingPool:
    def __init__(self, monkeypatch):
        self.atomics = np.zeros(1, np.int64)
        for name in ("update_atomic", "replace_atomic"):
            monkeypatch.setattr(Function, name, self._counted(getattr(Function, name)))
        exports = [layout.BYTES, layout.START, layout.STOP, "apc_launch"]
        self.image = LoadedImage(link(support_objects.__wrapped__(HOST_ARCHITECTURE), exports))
        self.words = aligned(self.call(layout.BYTES, THREADS)).view(np.int64)
        self.words[:] = 0
        self.call(layout.START, address(self.words), THREADS)

    def _counted(self, emit):
        def counting(f, *arguments):
            counter = f.b.inttoptr(I64(address(self.atomics)), POINTER)
            f.b.atomic_rmw("add", counter, I64(1), "monotonic")
            return emit(f, *arguments)

        return counting

    def call(self, name, *arguments):
        return self.image.function(name, WORD, *[WORD] * len(arguments))(*arguments)

    def wait_until_asleep(self):
        while self.words[layout.SLEEPERS] < THREADS - 1:
            time.sleep(0.001)

    def launch(self, items, grain, meeting=1):
        """Gives each thread's ranges. None goes on until `meeting` threads have begun."""
        ranges = {}
        barrier = threading.Barrier(meeting, timeout=60)

        def task(_, begin, end, thread):
            is_first = thread not in ranges
            ranges.setdefault(thread, []).append(range(begin, end))
            if is_first:
                barrier.wait()

        callback = TASK(task)
        entry = ctypes.cast(callback, ctypes.c_void_p).value
        self.call("apc_launch", address(self.words), entry, 0, items, grain, 0)
        assert not barrier.broken
        return ranges


@pytest.fixture
def pool(monkeypatch):
    need(sys.platform != "win32", "callbacks in the kernels' calling convention")
    pool = CountingPool(monkeypatch)
    yield pool
    pool.call(layout.STOP, address(pool.words))


def test_each_item_is_done_once_by_a_thread_of_the_team(pool):
    rng = random.Random(0)
    for _ in range(300):
        items = rng.choice([0, 1, 2, rng.randrange(100), rng.randrange(3000)])
        grain = rng.choice([1, 3, 50, 1000])
        ranges = pool.launch(items, grain)
        done = sorted(item for parts in ranges.values() for part in parts for item in part)
        assert done == list(range(items))
        assert all(thread < max(items // grain, 1) for thread in ranges)
        if rng.random() < 0.02:
            pool.wait_until_asleep()


def atomics_of_a_launch(pool, items, team):
    """From sleep to sleep."""
    pool.wait_until_asleep()
    before = pool.atomics[0]
    assert sorted(pool.launch(items, grain=1, meeting=team)) == list(range(team))
    pool.wait_until_asleep()
    return pool.atomics[0] - before


@pytest.mark.parametrize("team", [2, 8, THREADS])
def test_a_launch_wakes_only_its_team_and_costs_a_few_atomics_for_each(pool, team):
    assert team <= atomics_of_a_launch(pool, team, team) <= 6 * team


def test_atomics_grow_with_the_chunks_and_not_with_the_pairs_of_threads(pool):
    assert atomics_of_a_launch(pool, 1 << 20, THREADS) <= 32 * THREADS
