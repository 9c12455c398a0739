"""The example plugin, installed as its tutorial says, into a folder of the test's own."""

import pytest

from pages import Reader
from support import ROOT, need_model, need_module

PLUGIN = ROOT / "examples" / "gap_plugin"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Where the tutorial has been followed, and its commands have printed what it shows."""
    need_module("hatchling")
    reader = Reader(tmp_path_factory.mktemp("tutorial"))
    reader.variables["MODEL"] = str(need_model("unusual/custom-op-gap") / "inference.pdmodel")
    reader.variables["APC_CACHE_DIR"] = str(reader.folder / "cache")  # a test counts its entries
    assert reader.follow(ROOT / "docs" / "compiler" / "tutorial.md") >= 5
    return reader.shell


def test_the_kernel_equals_the_decomposition(shell):
    check = f"""
import os, sys
import numpy as np
import apc
from apc.reference import Reference
sys.path.append("{ROOT / "tests" / "helpers"}")
from support import assert_same

def compare(path, *cases):
    model, reference, rng = apc.compile(path), Reference(path), np.random.default_rng(0)
    assert any(launch.kernel.startswith("gap") for launch in model.interface.launches)
    for shapes in cases:
        feed = {{name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}}
        assert_same(model.run(feed), reference.run(feed))

compare(os.environ["MODEL"], {{"x": (32, 3, 7, 7)}})
sizes = [(0, 3, 2, 2), (1, 1, 1, 1), (3, 37, 5, 4), (2, 8, 0, 3)]
compare("examples/gap_plugin/gated.mlir", *({{"x": x, "gain": (1, 1, 1)}} for x in sizes))
print("equal")
"""
    assert shell(f"python - <<'END'{check}END") == "equal\n"


@pytest.mark.slow
def test_a_changed_plugin_misses_the_cache(shell):
    count = 'apc inspect $MODEL > /dev/null; ls "$APC_CACHE_DIR/models" | wc -l'
    before = int(shell(count))
    assert int(shell(f"echo '# edited' >> site/apc_gap/plugin.py; {count}")) == before + 1


def test_the_plugin_is_short():
    files = [*PLUGIN.rglob("*.py"), PLUGIN / "pyproject.toml"]
    assert sum(len(file.read_text().splitlines()) for file in files) < 150
