"""The share of processor time that Linux's control groups give this process: see cgroups(7).

Paths are strings, since importing `pathlib` would take as long as reading a small model.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

_LIMIT_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
"""For each version's file system, those that give a quota and its period."""


def cpu_quota(proc: str | os.PathLike[str] = "/proc/self") -> float | None:
    """In cores. A group is bound by all those above it, so this is the least of their quotas."""
    quotas: list[float] = []
    with suppress(OSError, ValueError):  # there is no /proc
        for file_system, folder in _group_folders(os.fspath(proc)):
            with suppress(OSError, ValueError):  # the group has no CPU controller, or says "max"
                lines = [
                    line for name in _LIMIT_FILES[file_system] for line in _lines(folder, name)
                ]
                quota, period = map(int, " ".join(lines).split())
                if quota > 0 and period > 0:  # version 1 says -1 for none
                    quotas.append(quota / period)
    return min(quotas, default=None)


def _group_folders(proc: str) -> Iterator[tuple[str, str]]:
    """This process's groups, and as many of those above them as are mounted."""
    groups = _own_groups(proc)
    for line in _lines(proc, "mountinfo"):
        mount, _, source = line.partition(" - ")
        file_system = source.partition(" ")[0]
        options = source.rpartition(" ")[2].split(",")
        if file_system not in groups or (file_system == "cgroup" and "cpu" not in options):
            continue
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        group = _parts(groups[file_system])
        above = _parts(root)
        below = group[len(above) :]
        if group[: len(above)] != above or ".." in below:  # it is outside this mount or namespace
            continue
        for depth in range(len(below) + 1):
            yield file_system, "/".join([mount_point, *below[:depth]])


def _own_groups(proc: str) -> dict[str, str]:
    groups: dict[str, str] = {}
    for line in _lines(proc, "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = path
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = path
    return groups


def _lines(folder: str, name: str) -> list[str]:
    with open(f"{folder}/{name}", "rb") as file:  # noqa: PTH123
        return [os.fsdecode(line) for line in file.read().splitlines()]


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _unescaped(path: str) -> str:
    """mountinfo writes a space or a backslash as a backslash and three octal digits."""
    if "\\" not in path:  # which spares compiling the pattern
        return path
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)
