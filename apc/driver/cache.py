"""Compiled models on disk. The cache is only ever a short cut: any trouble with it is a miss,
and the first entry that cannot be stored gives a warning.

An entry is an `.apc` file. What a killed writer leaves counts as one, and is evicted in its turn.
"""

import hashlib
import os
import threading
import warnings
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from ap_dialects.support.files import private_cache_folder
from ap_passes.extensions import plugin_packages
from apc.artifact import SUFFIX, Artifact
from apc.driver.eviction import evict_beside
from apc.driver.release import release_digest, sources_digest
from apc.driver.stamps import file_stamps
from apc.frontend.files.model_files import files_of
from apc.runtime.errors import Error

MAX_BYTES = 4 << 30
"""Past this, the entries that were used longest ago go."""

_PATIENCE_SECONDS = 600
"""How long to wait for another process that compiles the same model. It may have been stopped."""

_has_warned = False
_writers = ContextVar[list[threading.Thread] | None]("writers", default=None)


@dataclass(frozen=True)
class Key:
    name: str
    graph: Path
    source_hash: str
    stamps: object
    """Of the model's files before they were hashed."""


def key(graph: Path, settings: object) -> Key:
    """From the content of the model's files, and of the compiler's and its plugins'. Times and
    sizes would be quicker, but images and archives give different files the same ones."""
    stamps = file_stamps(files_of(graph))
    compiler = release_digest(), sources_digest(plugin_packages())
    digest = hashlib.sha256(repr((compiler, graph.suffix, settings)).encode())
    content = source_hash(graph)
    digest.update(content.encode())
    for file in files_of(graph):
        digest.update(os.fsencode(file.relative_to(graph.parent)) + b"\0")
    return Key(digest.hexdigest()[:40] + SUFFIX, graph, content, stamps)


def source_hash(graph: Path) -> str:
    """The SHA-256 of the SHA-256s of the model's files, the graph's first."""
    digest = hashlib.sha256()
    for file in files_of(graph):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def cached(key: Key, build: Callable[[], Artifact]) -> Artifact:
    """Of several processes or threads that want one model at once, one builds it."""
    artifact = load(key)
    if artifact is not None:
        return artifact
    with ExitStack() as turn:
        _wait_for_turn(key, turn)
        artifact = load(key)
        if artifact is not None:
            return artifact
        artifact = build()
        writers = _writers.get()
        if writers is None:
            store(key, artifact)
        else:
            writers.append(_start_storing(key, artifact, turn.pop_all()))
    return artifact


def _wait_for_turn(key: Key, turn: ExitStack) -> None:
    """The system frees the lock of a process that is killed. Without a lock, all build."""
    from filelock import FileLock  # a hit does without it

    with suppress(OSError, RuntimeError):
        path = private_cache_folder("locks") / Path(key.name).stem
        turn.enter_context(FileLock(path, timeout=_PATIENCE_SECONDS, thread_local=False))


@contextmanager
def storing_meanwhile() -> Generator[None]:
    """A model that is built inside is stored beside whatever follows, and before the end. Writing
    large weights takes seconds."""
    writers: list[threading.Thread] = []
    token = _writers.set(writers)
    try:
        yield
    finally:
        _writers.reset(token)
        for writer in writers:
            writer.join()


def _start_storing(key: Key, artifact: Artifact, turn: ExitStack) -> threading.Thread:
    def finish() -> None:
        with turn:
            store(key, artifact)

    writer = threading.Thread(target=finish)
    writer.start()
    return writer


def load(key: Key) -> Artifact | None:
    with suppress(Error, OSError, RuntimeError):
        artifact = Artifact.read(path := private_cache_folder("models") / key.name)
        with suppress(OSError):
            os.utime(path)
        return artifact
    return None


def store(key: Key, artifact: Artifact) -> None:
    if _has_changed(key):
        return  # while it was compiled, so the key may be another model's
    try:
        artifact.save(path := private_cache_folder("models") / key.name)
    except OSError as error:
        _warn_once(f"cannot use {error.filename}: {error.strerror}")
    except (Error, RuntimeError) as error:  # the latter if there is no home folder
        _warn_once(str(error).rstrip("."))
    else:
        with suppress(OSError):
            evict_beside(path, MAX_BYTES)


def _has_changed(key: Key) -> bool:
    try:
        return file_stamps(files_of(key.graph)) != key.stamps
    except OSError:
        return True


def _warn_once(reason: str) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            f"compiled models are not cached, so every start compiles them: {reason}. "
            "Set APC_CACHE_DIR to a folder that only you can write to.",
            RuntimeWarning,
            stacklevel=1,
        )
