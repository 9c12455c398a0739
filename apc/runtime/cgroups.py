"""The share of processor time that Linux's control groups give this process: see cgroups(7)."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LIMIT_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
"""For each version's file system, those that give a quota and its period."""


def cpu_quota(proc: Path = Path("/proc/self")) -> float | None:
    """In cores. A group is bound by all those above it, so this is the least of their quotas."""
    quotas: list[float] = []
    with suppress(OSError, ValueError):  # not Linux, or no /proc
        for file_system, folder in _group_folders(proc):
            with suppress(OSError, ValueError):  # the group has no CPU controller, or says "max"
                text = b" ".join((folder / name).read_bytes() for name in _LIMIT_FILES[file_system])
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:  # version 1 says -1 for none
                    quotas.append(quota / period)
    return min(quotas, default=None)


def _group_folders(proc: Path) -> Iterator[tuple[str, Path]]:
    """This process's groups, and as many of those above them as are mounted."""
    groups = _own_groups(proc)
    for line in _lines(proc / "mountinfo"):
        mount, _, source = line.partition(" - ")
        file_system = source.partition(" ")[0]
        if file_system not in groups:
            continue
        if file_system == "cgroup" and "cpu" not in source.rpartition(" ")[2].split(","):
            continue
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        if not groups[file_system].is_relative_to(root):
            continue
        group = groups[file_system].relative_to(root)
        if ".." not in group.parts:  # it would be outside this cgroup namespace
            for level in (group, *group.parents):
                yield file_system, mount_point / level


def _own_groups(proc: Path) -> dict[str, Path]:
    groups: dict[str, Path] = {}
    for line in _lines(proc / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = Path(path)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = Path(path)
    return groups


def _lines(file: Path) -> Iterator[str]:
    return map(os.fsdecode, file.read_bytes().splitlines())


def _unescaped(path: str) -> Path:
    """mountinfo writes a space or a backslash as a backslash and three octal digits."""
    return Path(re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path))
