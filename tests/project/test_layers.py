"""Which folder may import which."""

import ast
import sys
from functools import cache

import pytest

from support import ROOT

PACKAGES = {"ap_dialects": ROOT, "ap_passes": ROOT / "passes", "apc": ROOT}
"""Each may import those before it. The value is the folder that holds it."""
HOMES = {("ap_dialects", "ranges"): ("ap_dialects", "expr")}
"""Modules that keep a documented path, with the folder that they belong to."""


@cache
def modules():
    """The file of each module, by the parts of its name."""
    return {
        path.relative_to(root).with_suffix("").parts: path
        for package, root in PACKAGES.items()
        for path in (root / package).rglob("*.py")
    }


def resolved(name):
    """The module that has a dotted name, or that defines it. For another's, its package."""
    parts = tuple(name.split("."))
    while len(parts) > 1:
        if parts in modules() or (*parts, "__init__") in modules():
            break
        parts = parts[:-1]
    return parts if parts in modules() else (*parts, "__init__")


@cache
def imports():
    """Every pair of a module and one that it imports, anywhere in its text."""
    pairs = set()
    for module, path in modules().items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                pairs.update((module, resolved(alias.name)) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                pairs.update((module, resolved(name)) for name in names)
    return sorted(pairs)


def folder_of(module):
    return HOMES.get(module, module[:-1])


def siblings(first, second):
    """The folders at which two paths part, or None if one holds the other."""
    for depth, (a, b) in enumerate(zip(first, second, strict=False), 1):
        if a != b:
            return first[:depth], second[:depth]
    return None


def test_no_two_folders_import_each_other():
    """A folder's own modules may use those of its subfolders, and the reverse."""
    edges = {}
    for module, imported in imports():
        if pair := siblings(folder_of(module), folder_of(imported)):
            edges.setdefault(pair, f"{'.'.join(module)} imports {'.'.join(imported)}")
    assert [example for (a, b), example in edges.items() if (b, a) in edges] == []


@pytest.mark.parametrize("package", ["ap_dialects", "ap_passes"])
def test_a_package_imports_none_of_those_above_it(package):
    above = list(PACKAGES)[list(PACKAGES).index(package) + 1 :]
    assert [pair for pair in imports() if pair[0][0] == package and pair[1][0] in above] == []


def test_the_runtime_imports_only_itself_and_numpy():
    """NVIDIA's bindings are for its `cuda` folder alone."""
    runtime = ("apc", "runtime")
    strays = []
    for module, imported in imports():
        allowed = {"numpy", *sys.stdlib_module_names}
        if module[:3] == (*runtime, "cuda"):
            allowed.add("cuda")
        if module[:2] == runtime and imported[:2] != runtime and imported[0] not in allowed:
            strays.append((module, imported))
    assert strays == []
