"""Compiled models on disk. The cache is only ever a short cut: any trouble with it is a miss,
and the first entry that cannot be stored gives a warning.

An entry is an `.apc` file. What a killed writer leaves counts as one, and is evicted in its turn.
"""

import hashlib
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ap_dialects.support.files import private_cache_folder
from ap_passes.extensions import BUILT_IN, plugin_packages
from apc.artifact import SUFFIX, Artifact
from apc.backend.targets import Target
from apc.driver.stamps import file_stamps
from apc.frontend.files.model_files import files_of
from apc.runtime.errors import Error

MAX_BYTES = 4 << 30
"""Past this, the entries that were used longest ago go."""

_LIBRARIES = ("llvmlite", "numpy", "xdsl")
"""Those whose release may change the code or the folded weights."""

_has_warned = False


@dataclass(frozen=True)
class Key:
    name: str
    graph: Path
    source_hash: str
    stamps: object
    """Of the model's files before they were hashed."""


def key(graph: Path, processor: Target, options: object) -> Key:
    """From the content of the model's files, and of the compiler's and its plugins'. Times and
    sizes would be quicker, but images and archives give different files the same ones."""
    stamps = file_stamps(files_of(graph))
    releases = [version(library) for library in _LIBRARIES]
    settings = processor, releases, graph.suffix, options
    digest = hashlib.sha256(repr(settings).encode())
    content = source_hash(graph)
    digest.update(content.encode())
    for file in files_of(graph):
        digest.update(os.fsencode(file.relative_to(graph.parent)) + b"\0")
    for package in (*BUILT_IN, *plugin_packages()):
        for source in _sources(package):
            digest.update(source.read_bytes())
    return Key(digest.hexdigest()[:40] + SUFFIX, graph, content, stamps)


def source_hash(graph: Path) -> str:
    """The SHA-256 of the SHA-256s of the model's files, the graph's first."""
    digest = hashlib.sha256()
    for file in files_of(graph):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _sources(package: str) -> list[Path]:
    spec = find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec and spec.origin else []
    return sorted(
        f for folder in spec.submodule_search_locations for f in Path(folder).rglob("*.py")
    )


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
            _evict_beside(path)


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


def _evict_beside(newest: Path) -> None:
    statuses: dict[Path, os.stat_result] = {}
    for entry in newest.parent.iterdir():
        with suppress(FileNotFoundError):  # another process is at work here too
            statuses[entry] = entry.stat()
    used = 0
    for entry in sorted(statuses, key=lambda entry: -statuses[entry].st_mtime):
        used += statuses[entry].st_size
        if used > MAX_BYTES and entry != newest:
            entry.unlink(missing_ok=True)
