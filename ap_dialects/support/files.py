"""The cache folder and atomic writes. Imports no xDSL, so that a cache hit stays quick."""

import errno
import os
import stat
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ACL = "system.posix_acl_access"
_WAITS_FOR_READERS = (0.01, 0.03, 0.1, 0.3, 1.0)
"""In seconds."""


def cache_folder() -> Path:
    if chosen := os.environ.get("APC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "apc"


def private_cache_folder(name: str) -> Path:
    """A folder in the cache that only this user can write to, since it may hold code."""
    folder = cache_folder() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform == "win32":  # it has no such owners and modes, and a home folder is private
        return folder
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(errno.EACCES, "Another user owns it or can write to it", str(folder))
    return folder


@contextmanager
def atomic_write(path: Path) -> Generator[BinaryIO]:
    """Readers of `path` see its old content or all of the new, never a part. A symbolic link is
    followed, and a file that is replaced keeps its POSIX permissions."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):  # a device or a pipe must not be replaced
        with path.open("wb") as file:
            yield file
        return
    if sys.platform == "win32":
        old = None
    path = path.resolve()
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    # Whoever opens a file may go on reading it, so it is private until it has the old one's group.
    mode = old.st_mode & stat.S_IRWXU if old else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _copy_permissions(path, old, file.fileno())
            yield file
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while any process has the target open, which is usually for a moment."""
    if sys.platform == "win32":
        for seconds in _WAITS_FOR_READERS:
            with suppress(PermissionError):
                source.replace(target)
                return
            time.sleep(seconds)
    source.replace(target)


def _copy_permissions(path: Path, old: os.stat_result, descriptor: int) -> None:
    """As far as this user and the file system allow. What fails leaves fewer readers, not more."""
    with suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
    mode = old.st_mode & 0o777
    if os.fstat(descriptor).st_gid != old.st_gid:
        common = mode & (mode >> 3) & 0o7  # what both the old group and the others could do
        mode = mode & stat.S_IRWXU | common << 3 | common
        acl = None
    else:
        acl = _acl_of(path)
    with suppress(OSError):
        if acl:
            os.setxattr(descriptor, _ACL, acl)
        elif _acl_of(descriptor):  # the folder's default
            os.removexattr(descriptor, _ACL)
        os.fchmod(descriptor, mode)
    with suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)


def _acl_of(file: Path | int) -> bytes | None:
    """Its access control list. With one, the group's bits of the mode are only an upper bound."""
    with suppress(AttributeError, OSError):  # not Linux, or it has none
        return os.getxattr(file, _ACL)
    return None
