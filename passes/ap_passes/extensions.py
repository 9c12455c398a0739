"""How code from outside joins the compiler: registries, installed plugins and the user's files.

Imports no xDSL, because the model cache asks what is installed.
"""

import inspect
import sys
from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypeVar

Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry")

GROUP = "apc.plugins"
"""Each entry point in this group names a module, whose import fills the registries."""
BUILT_IN = ("apc", "ap_passes", "ap_dialects")
TARGETS = ("cpu", "gpu")
"""What a decomposition or a schedule can be for."""


class _Source(IntEnum):
    BUILT_IN = 0
    PLUGIN = 1
    USER = 2


@cache
def _plugin_modules() -> list[str]:
    return sorted(entry.module for entry in entry_points(group=GROUP))


def plugin_packages() -> list[str]:
    return [module.partition(".")[0] for module in _plugin_modules()]


def _load_plugins() -> None:
    for module in _plugin_modules():
        try:
            import_module(module)
        except Exception as error:
            raise ImportError(f"the plugin {module} cannot be loaded: {error!r}") from error


def _registrant() -> _Source:
    """Whose module is running. A helper that registers for its caller does not count."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    package = frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""
    if package in BUILT_IN:
        return _Source.BUILT_IN
    return _Source.PLUGIN if package in plugin_packages() else _Source.USER


class Registry(Mapping[Key, Entry]):
    """Several entries may share a key. The user's come first, then the plugins', then the built-in
    ones, whatever the order of imports; among equals, the latest. A lookup loads the plugins."""

    every: ClassVar[list["Registry[Any, Any]"]] = []

    def __init__(self) -> None:
        self.entries: dict[Key, tuple[tuple[_Source, Entry], ...]] = {}
        self.every.append(self)

    def add(self, key: Key, entry: Entry) -> None:
        entries = (_registrant(), entry), *self.entries.get(key, ())
        self.entries[key] = tuple(sorted(entries, key=lambda pair: -pair[0]))

    def candidates(self, key: Key) -> list[Entry]:
        return [entry for _, entry in self._loaded().get(key, ())]

    def is_built_in(self, key: Key) -> bool:
        source, _ = self._loaded()[key][0]
        return source is _Source.BUILT_IN

    def __contains__(self, key: object) -> bool:
        return key in self._loaded()

    def __getitem__(self, key: Key) -> Entry:
        return self._loaded()[key][0][1]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._loaded())

    def __len__(self) -> int:
        return len(self._loaded())

    def _loaded(self) -> dict[Key, tuple[tuple[_Source, Entry], ...]]:
        _load_plugins()
        return self.entries


def has_user_entries() -> bool:
    """Whether this process has changed the compiler in a way that no installed file shows."""
    found = (entries for registry in Registry.every for entries in registry.entries.values())
    return any(entries[0][0] == _Source.USER for entries in found)


@contextmanager
def temporary_entries() -> Generator[None]:
    """What the user registers inside is forgotten afterwards."""
    before = {id(registry): dict(registry.entries) for registry in Registry.every}
    try:
        yield
    finally:
        for registry in Registry.every:
            for key, entries in list(registry.entries.items()):
                old = before.get(id(registry), {}).get(key, ())
                kept = tuple(pair for pair in entries if pair[0] != _Source.USER or pair in old)
                registry.entries[key] = kept
                if not kept:
                    del registry.entries[key]


def run_file(path: str) -> ModuleType:
    """A user's Python file as a module. It runs once, and again if it changes."""
    file = Path(path).resolve()
    return _run_file(file, file.read_bytes())


@cache
def _run_file(file: Path, content: bytes) -> ModuleType:
    module = ModuleType(f"apc_rules_{file.stem}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    exec(compile(content, file, "exec"), vars(module))
    return module
