"""Whether files have changed."""

from collections.abc import Iterable
from pathlib import Path


def file_stamps(files: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    """For each file, something that any write to it or replacement of it changes. On Windows,
    `st_ctime` is when it was made."""
    statuses = {file: file.stat() for file in files}
    return {
        file: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in statuses.items()
    }
