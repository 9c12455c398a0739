"""Keeps a folder of the cache within its size."""

import os
from contextlib import suppress
from pathlib import Path


def evict_beside(newest: Path, max_bytes: int) -> None:
    """The entries that were used longest ago go. What a killed writer has left counts as one."""
    statuses: dict[Path, os.stat_result] = {}
    for entry in newest.parent.iterdir():
        with suppress(FileNotFoundError):  # another process is at work here too
            statuses[entry] = entry.stat()
    used = 0
    for entry in sorted(statuses, key=lambda entry: -statuses[entry].st_mtime):
        used += statuses[entry].st_size
        if used > max_bytes and entry != newest:
            with suppress(OSError):  # it is gone, or Windows keeps it while it is open
                entry.unlink()
