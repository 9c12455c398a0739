"""Whose entries a registry takes for whose, and which of them come first."""

import pkgutil
import sys
from importlib import import_module

import pytest

from ap_dialects import pd_op
from ap_passes import extensions
from ap_passes.decompose import decomposes
from ap_passes.decompose.registry import DECOMPOSITIONS
from ap_passes.extensions import Registry, built_in, has_user_entries, temporary_entries


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """One to which the installed plugin `some_plugin` adds an entry."""
    monkeypatch.setattr(Registry, "every", [])
    registry = Registry()
    (tmp_path / "some_plugin.py").write_text(
        "from ap_passes.extensions import Registry\nRegistry.every[0].add('key', 'plugin')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(extensions, "_plugin_modules", lambda: ["some_plugin"])
    yield registry
    sys.modules.pop("some_plugin", None)


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_precedence_does_not_follow_the_order_of_imports(registry, is_imported_first):
    if is_imported_first:
        import_module("some_plugin")
        assert not has_user_entries()
    with temporary_entries():
        registry.add("key", "user")
        registry.add("key", "user again")
        with built_in():
            registry.add("key", "built in")
        assert registry.candidates("key") == ["user again", "user", "plugin", "built in"]
    assert registry.candidates("key") == ["plugin", "built in"]


def test_our_function_under_another_key_is_the_users_entry():
    with temporary_entries():
        decomposes(pd_op.TanhOp)(DECOMPOSITIONS[pd_op.ReluOp, None])
        assert has_user_entries()
    assert not has_user_entries()


def test_no_module_of_ours_registers_as_a_user():
    for package in ("ap_passes", "apc.frontend"):
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    assert not has_user_entries()
