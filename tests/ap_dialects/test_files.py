"""Writing over a file keeps who may read it, and the links that lead to it."""

import errno
import os
import stat

import pytest

import apc
from ap_dialects.support.files import atomic_write
from apc.artifact import Artifact
from support import ROOT

ACL = "system.posix_acl_access"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old.apc").write_bytes(b"old")
    return path


@pytest.fixture(scope="module")
def artifact():
    return Artifact.read(ROOT / "tests" / "version1" / "dense-x86-64.apc")


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)  # noqa: PTH116


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o640, 0o666, 0o755], ids=oct)
def test_the_mode_stays_and_is_never_wider(artifact, old, monkeypatch, mode):
    at_creation = []

    def watched(*arguments, real=os.open):
        descriptor = real(*arguments)
        at_creation.append(mode_of(descriptor))
        return descriptor

    old.chmod(mode)
    monkeypatch.setattr(os, "open", watched)
    artifact.save(old)
    assert at_creation == [mode & 0o700]
    assert mode_of(old) == mode
    assert Artifact.read(old).preferred.images == artifact.preferred.images


def test_a_new_file_follows_the_umask(artifact, tmp_path):
    artifact.save(tmp_path / "new.apc")
    assert mode_of(tmp_path / "new.apc") == 0o644


def test_a_link_stays_a_link(artifact, old, tmp_path):
    old.chmod(0o600)
    for name, target in {"link": old.name, "dangling": "new.apc"}.items():
        (link := tmp_path / name).symlink_to(target)
        artifact.save(link)
        assert link.is_symlink()
        assert Artifact.read(tmp_path / target).preferred.images == artifact.preferred.images
    assert mode_of(old) == 0o600
    (loop := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(apc.Error, match=r"cannot write .*loop: Too many levels of symbolic links"):
        artifact.save(loop)


@pytest.fixture
def of_others(old, monkeypatch):
    """Only root can give a file away, so this one just seems to be another user's and group's."""

    def seeming(path, real=os.stat, **options):
        status = real(path, **options)
        if os.fspath(path) != os.fspath(old):
            return status
        return os.stat_result((*status[:4], status.st_uid + 1, status.st_gid + 1, *status[6:]))

    monkeypatch.setattr(os, "stat", seeming)
    return old


def test_the_owner_and_the_group_stay(of_others, monkeypatch):
    changes = []
    monkeypatch.setattr(os, "fchown", lambda _, *owners: changes.append(owners))
    status = of_others.stat()
    with atomic_write(of_others):
        assert changes == [(-1, status.st_gid), (status.st_uid, -1)]


@pytest.mark.parametrize(("before", "after"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_a_group_that_cannot_stay_gives_no_one_more(of_others, monkeypatch, before, after):
    def refuse(*_):
        raise PermissionError

    of_others.chmod(before)
    monkeypatch.setattr(os, "fchown", refuse)
    with atomic_write(of_others) as file:
        file.write(b"new")
    assert mode_of(of_others) == after


def test_an_access_control_list_stays_and_none_is_gained(old, monkeypatch):
    """Not every file system has them, so they are kept in a dict by inode."""
    lists = {old.stat().st_ino: b"one more reader"}

    def inode(file):
        return os.stat(file).st_ino  # noqa: PTH116

    def get(file, name):
        if name != ACL or inode(file) not in lists:
            raise OSError(errno.ENODATA, "No data available")
        return lists[inode(file)]

    def inheriting(*arguments, real=os.open):
        descriptor = real(*arguments)
        lists[inode(descriptor)] = b"the folder's default"
        return descriptor

    monkeypatch.setattr(os, "open", inheriting)
    monkeypatch.setattr(os, "getxattr", get, raising=False)
    monkeypatch.setattr(os, "removexattr", lambda file, _: lists.pop(inode(file)), raising=False)
    monkeypatch.setattr(
        os, "setxattr", lambda file, _, value: lists.update({inode(file): value}), raising=False
    )
    with atomic_write(old):
        pass
    assert lists.pop(inode(old)) == b"one more reader"
    with atomic_write(old):
        pass
    assert inode(old) not in lists
