"""Weights are aligned, and equal ones are stored once."""

import numpy as np
import pytest

from apc.runtime import weights as module
from apc.runtime.weights import Weights


@pytest.mark.parametrize("threaded_bytes", [0, 1 << 30])
def test_views_are_copied_in_row_major_order(monkeypatch, threaded_bytes):
    monkeypatch.setattr(module, "_THREADED_BYTES", threaded_bytes)
    x = np.arange(210, dtype=np.float32).reshape(5, 6, 7)
    arrays = [x.T, x[::2, 1], np.empty((0, 3)), np.array(3), np.broadcast_to(np.int8(1), (9, 2))]
    weights = Weights.pack(arrays)
    assert [array.tobytes() for array in weights.arrays()] == [a.tobytes() for a in arrays]
    assert weights.addresses().tolist() == [
        weights.block.ctypes.data + extent.offset for extent in weights.extents
    ]
    assert not (weights.addresses() % 64).any()


def test_only_the_same_bits_are_shared():
    zeros = np.zeros((100, 100), np.float32)
    nearly = zeros.copy()
    nearly[0, 1] = -0.0
    nans = np.full(10, np.nan)
    first, *others = Weights.pack([zeros, zeros.copy().T, nearly, nans, nans.copy()]).extents
    assert others[0] == first != others[1]
    assert others[2] == others[3]


def test_compacting_drops_what_other_variants_use():
    both = Weights.pack([np.ones(100), np.arange(3.0)])
    assert both.compact() is both
    second = both._replace(extents=both.extents[1:]).compact()
    assert second.block.size == 64
    assert second.arrays()[0].view(float).tolist() == [0, 1, 2]
    assert Weights.pack([]).block.size == 0
