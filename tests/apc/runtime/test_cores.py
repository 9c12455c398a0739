"""The default number of threads, on machines that the tests describe."""

import os
import sys

import pytest

from apc.runtime import cores
from support import need


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Linux with 32 cores, where CPUs n and n + 32 share one."""
    need(sys.platform == "linux", "Linux")
    for cpu in range(64):
        topology = tmp_path / f"cpu{cpu}" / "topology"
        topology.mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{cpu % 32},{cpu % 32 + 32}\n")
    monkeypatch.setattr(cores, "_LINUX_CPUS", str(tmp_path))

    def allow(cpus, quota=None):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
        monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
        return cores.usable_cpus(), cores.usable_cores()

    return allow


@pytest.mark.parametrize(
    ("quota", "counts"),
    [(None, (64, 32)), (0.2, (1, 1)), (2.5, (2, 2)), (40, (40, 32)), (100, (64, 32))],
)
def test_the_quota_limits_both_counts(machine, quota, counts):
    assert machine(range(64), quota) == counts


def test_only_cores_that_the_process_may_use_count(machine):
    assert machine([0, 1, 2, 3]) == (4, 4)
    assert machine([0, 1, 32, 33]) == (4, 2)


def test_without_a_topology_each_cpu_is_a_core(machine):
    assert machine(range(60, 70)) == (10, 10)
