"""The example plugin, installed as its tutorial says, into a folder of the test's own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, need_model, need_module

PLUGIN = ROOT / "examples" / "gap_plugin"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    need_module("hatchling")
    folder = tmp_path_factory.mktemp("tutorial")
    shutil.copytree(PLUGIN, folder / "examples" / "gap_plugin")
    paths = [str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = os.environ | {
        "MODEL": str(need_model("unusual/custom-op-gap") / "inference.pdmodel"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(paths),
        "PIP_TARGET": paths[0],
        "PIP_NO_DEPS": "1",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip stores this under the positive name
    }

    def run(command):
        done = subprocess.run(
            ["bash", "-c", command], cwd=folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout

    return run


@pytest.fixture(scope="module")
def transcript(shell):
    """Each command of the tutorial, with the lines that it shows and those that it gave."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.S)
    steps = [step.splitlines() for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]
    return [(command, shown, shell(command).splitlines()) for command, *shown in steps]


def test_the_tutorial_shows_what_its_commands_print(transcript):
    assert len(transcript) >= 8
    for command, shown, printed in transcript:
        remaining = iter(printed)
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.match(pattern, given) for given in remaining), (
                command,
                line,
                printed[:80],
            )


def test_the_kernel_equals_the_decomposition(transcript, shell):
    check = f"""
import os, sys
import numpy as np
import apc
from apc.reference import Reference
sys.path.append("{ROOT / "tests"}")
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


def test_a_changed_plugin_misses_the_cache(transcript, shell):
    count = 'apc inspect $MODEL > /dev/null; ls "$APC_CACHE_DIR/models" | wc -l'
    before = int(shell(count))
    assert int(shell(f"echo '# edited' >> site/apc_gap/plugin.py; {count}")) == before + 1


def test_the_plugin_is_short():
    files = [*PLUGIN.rglob("*.py"), PLUGIN / "pyproject.toml"]
    assert sum(len(file.read_text().splitlines()) for file in files) < 150
