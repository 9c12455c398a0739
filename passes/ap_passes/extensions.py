"""How code from outside joins the compiler: registries, installed plugins and the user's files.

Imports no xDSL, because the model cache asks what is installed.
"""

import sys
from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import IntEnum
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry")

GROUP = "apc.plugins"
"""Each entry point in this group names a module, whose import fills the registries."""
TARGETS = ("cpu", "gpu")
"""What a decomposition or a schedule can be for."""


class _Source(IntEnum):
    BUILT_IN = 0
    PLUGIN = 1
    USER = 2


_REGISTRANT = ContextVar[_Source | None]("registrant", default=None)


@contextmanager
def _registering_as(source: _Source) -> Generator[None]:
    token = _REGISTRANT.set(source)
    try:
        yield
    finally:
        _REGISTRANT.reset(token)


def built_in() -> AbstractContextManager[None]:
    """A package of ours imports the modules that register its entries inside this."""
    return _registering_as(_Source.BUILT_IN)


@cache
def _plugin_modules() -> list[str]:
    return sorted(entry.module for entry in entry_points(group=GROUP))


def plugin_packages() -> list[str]:
    return [module.partition(".")[0] for module in _plugin_modules()]


def _load_plugins() -> None:
    for module in _plugin_modules():
        try:
            with _registering_as(_Source.PLUGIN):
                import_module(module)
        except Exception as error:
            raise ImportError(f"the plugin {module} cannot be loaded: {error!r}") from error


def _is_importing_a_plugin() -> bool:
    """A program, or xDSL in search of a dialect, may import a plugin before a registry does."""
    packages = plugin_packages()
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in names)
    # The import system sets this flag for as long as a module's own code runs.
    return any(getattr(spec, "_initializing", False) for spec in specs)


def _registrant() -> _Source:
    source = _REGISTRANT.get()
    if source is not None:
        return source
    return _Source.PLUGIN if _is_importing_a_plugin() else _Source.USER


class _Registered(NamedTuple, Generic[Entry]):
    source: _Source
    entry: Entry


class Registry(Mapping[Key, Entry]):
    """Several entries may share a key. The user's come first, then the plugins', then the built-in
    ones, whatever the order of imports; among equals, the latest. A lookup loads the plugins."""

    every: ClassVar[list["Registry[Any, Any]"]] = []

    def __init__(self) -> None:
        self.entries: dict[Key, tuple[_Registered[Entry], ...]] = {}
        self.every.append(self)

    def add(self, key: Key, entry: Entry) -> None:
        entries = _Registered(_registrant(), entry), *self.entries.get(key, ())
        self.entries[key] = tuple(sorted(entries, key=attrgetter("source"), reverse=True))

    def candidates(self, key: Key) -> list[Entry]:
        return [entry for _, entry in self._loaded().get(key, ())]

    def is_built_in(self, key: Key) -> bool:
        """Whether the entry that comes first is."""
        return self._loaded()[key][0].source is _Source.BUILT_IN

    def __contains__(self, key: object) -> bool:
        return key in self._loaded()

    def __getitem__(self, key: Key) -> Entry:
        return self._loaded()[key][0].entry

    def __iter__(self) -> Iterator[Key]:
        return iter(self._loaded())

    def __len__(self) -> int:
        return len(self._loaded())

    def _loaded(self) -> dict[Key, tuple[_Registered[Entry], ...]]:
        _load_plugins()
        return self.entries


def has_user_entries() -> bool:
    """Whether this process has changed the compiler in a way that no installed file shows."""
    winners = (entries[0] for registry in Registry.every for entries in registry.entries.values())
    return any(winner.source is _Source.USER for winner in winners)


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
                kept = tuple(e for e in entries if e.source is not _Source.USER or e in old)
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
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(content, file, "exec"), vars(module))
    return module
