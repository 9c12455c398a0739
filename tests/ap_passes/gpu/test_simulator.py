"""The simulator catches each kind of fault, in a kernel that is right but for that fault."""

from collections import Counter

import numpy as np
import pytest

from ap_dialects import ap
from ap_dialects.tensors import FLOAT32
from ap_passes.gpu.kernel import schedules
from ap_passes.kernel.builder import Builder
from gpu.checking import scheduled
from gpu.device_memory import Fault
from gpu.simulator import simulate
from graphs import Graph

X = np.arange(64, dtype=np.float32)


def mirror(k, source, target, fault):
    """Reverses 64 elements through shared memory."""
    thread, staged = k.thread, k.shared(128, FLOAT32)
    own = staged + thread * (2 if fault == "conflicts" else 1)
    if fault == "misaligned":
        Builder.load(k, source + thread % 2, 2)
    k.copy(own, source + thread + (fault == "input"), 1, True)
    k.end_copies()
    if fault != "early":
        k.barrier(copies_left=0 if fault != "in flight" else 1)
    value = k.load(own)
    if fault == "divergent":
        k.branch(k.at_most((thread, 40)), k.barrier)
    if fault == "half a warp":
        k.branch(k.at_most((thread, 15)), lambda: [k.exchange(value, 1)], lambda: [value])
    staged = k.shared(64, FLOAT32)
    k.branch(
        k.at_most((thread + (fault == "unwritten"), 63)), lambda: k.store(staged + thread, value)
    )
    if fault != "no barrier":
        k.barrier()
    value = k.load(staged + (63 - thread) + (fault == "array"))
    if fault == "overwritten":
        k.store(staged + thread, value)
    position = thread // 2 if fault == "same place" else thread
    k.branch(
        k.at_most((thread + (fault == "skipped"), 63)), lambda: k.store(target + position, value)
    )


def run(fault, counts=None):
    @schedules(None)
    def schedule(site, _):
        body = site.body
        source, target = map(body.memory, [*body.fusion.body.block.args, *body.fusion.yielded])
        for k in site.kernels("mirror", 64):
            k.grid(1)
            mirror(k, source, target, fault)

    g = Graph()
    return simulate(scheduled(g.module([g.input(64).apply(ap.AbsOp)])), [X], counts=counts)


@pytest.mark.parametrize(("fault", "conflicts"), [(None, 0), ("conflicts", 4)])
def test_a_right_kernel(own_registrations, fault, conflicts):
    np.testing.assert_array_equal(*run(fault, counts := Counter()), X[::-1])
    assert counts["conflicts"] == conflicts


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("input", "outside input0"),
        ("array", "outside shared memory"),
        ("misaligned", "8 bytes to input0 is misaligned"),
        ("early", "a copy has yet to reach"),
        ("in flight", "a copy has yet to reach"),
        ("unwritten", "nothing wrote"),
        ("no barrier", "a write and a read with no barrier"),
        ("overwritten", "a read and a write with no barrier"),
        ("same place", "race in output0: two writes"),
        ("divergent", "only some of 64 threads reach gpu.barrier"),
        ("half a warp", "only some of 32 threads reach nvvm.shfl.sync"),
        ("skipped", "part of output0 was not written"),
    ],
)
def test_a_fault(own_registrations, fault, message):
    with pytest.raises(Fault, match=message):
        run(fault)
