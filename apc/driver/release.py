"""Identifies the code that compiles, for the caches."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("apc", "ap_passes", "ap_dialects")
_LIBRARIES = ("llvmlite", "numpy", "xdsl")
"""Those whose release may change the code or the folded weights."""


@cache
def release_digest() -> str:
    """It is taken once, since a process goes on with the code that it has imported."""
    return " ".join([sources_digest(_PACKAGES), *map(version, _LIBRARIES)])


def sources_digest(packages: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for package in packages:
        for source in _sources(package):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def _sources(package: str) -> list[Path]:
    spec = find_spec(package)
    if spec is None:
        return []
    if spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec.origin else []
    folders = map(Path, spec.submodule_search_locations)
    return sorted(file for folder in folders for file in folder.rglob("*.py"))
