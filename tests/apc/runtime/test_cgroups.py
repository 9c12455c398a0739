"""The default number of threads under a container's quota, on made-up /proc and /sys trees."""

import os

import pytest

from apc.runtime.cgroups import cpu_quota

V2 = "30 25 0:26 {root} {top}/two rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "33 25 0:29 {root} {top}/one rw - cgroup cgroup rw,cpu,cpuacct"
OTHERS = [
    "25 1 8:1 / / rw - ext4 /dev/sda1 rw",
    "26 25 0:5 / /mnt/caf\udce9 rw - tmpfs  rw",
    "34 25 0:30 / {top}/cpuset rw - cgroup cgroup rw,cpuset",
]


def v1(folder, quota, period=100_000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


def v2(folder, quota):
    return {f"{folder}/cpu.max": f"{quota} 100000"}


CASES = {
    "v2 in a namespace": ("0::/", "/", v2("two", 150_000), 1.5),
    "v2 with no quota": ("0::/a", "/", v2("two/a", "max"), None),
    "v2 under a tighter parent": (
        "0::/a/b/c/d",
        "/",
        v2("two/a", 800_000)
        | v2("two/a/b", 200_000)
        | v2("two/a/b/c", "max")
        | v2("two/a/b/c/d", 400_000)
        | v2("two/a/sibling", 100_000),
        2,
    ),
    "v2 with no controller in the leaf": ("0::/a/b", "/", v2("two/a", 300_000), 3),
    "v2 outside the namespace": ("0::/../a", "/", v2("two", 100_000) | v2("a", 100_000), None),
    "v1 with no quota": ("3:cpu,cpuacct:/", "/", v1("one", -1), None),
    "v1 in docker": ("3:cpu,cpuacct:/docker/1f", "/docker/1f", v1("one", 100_000, 50_000), 2),
    "v1 nested in docker": (
        "3:cpu,cpuacct:/docker/1f/job",
        "/docker/1f",
        v1("one", 400_000) | v1("one/job", 300_000),
        3,
    ),
    "v1 beside v2 and cpuset": (
        "4:cpuset:/set\n3:cpu,cpuacct:/pod/a:b\n1:name=systemd:/set\n0::/set",
        "/",
        v1("one/pod/a:b", -1) | v1("one/pod", 200_000) | v1("one/set", 1000) | v1("cpuset", 1000),
        2,
    ),
    "v1 with another group mounted": ("3:cpu,cpuacct:/a", "/b", v1("one", 100_000), None),
    "an escaped root": ("0::/a\\x2db/c", "/a\\134x2db", v2("two/c", 50_000), 0.5),
}


@pytest.mark.parametrize(("groups", "root", "files", "cores"), CASES.values(), ids=CASES)
def test_the_quota_is_the_least_on_the_way_to_the_root(tmp_path, groups, root, files, cores):
    top = tmp_path / "sys fs"
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{content}\n")
    mounts = "\n".join([*OTHERS, V1, V2, ""]).format(root=root, top=str(top).replace(" ", r"\040"))
    (tmp_path / "mountinfo").write_bytes(os.fsencode(mounts))
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    assert cpu_quota(tmp_path) == cores


def test_without_proc_there_is_no_quota(tmp_path):
    assert cpu_quota(tmp_path / "absent") is None
