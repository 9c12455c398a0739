"""Version-1 files, once they are migrated, are models like any other."""

import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import apc
from apc.tools import bench
from c_programs import Example
from support import assert_same
from tiny_models import WEIGHT, X, after, dense_layer
from version1 import FOREIGN, NATIVE, VERSION_1


def dense_case():
    ids = np.array([2, 0])
    powers = np.exp(dense_layer(X / 8))
    softmax = powers / powers.sum(1, keepdims=True)
    return {"ids": ids, "x": X / 8}, [softmax + WEIGHT[ids], WEIGHT[ids]]


CASES = {
    "dense": dense_case(),
    "loop": ({"x": X, "n": np.array(2)}, [X + 2, (X + 2)[X + 2 > 3]]),
    "stateful": ({"ids": np.array([2, 1])}, after([2, 1])),
}


def edited(tmp_path, name, **changes):
    """A copy of a file, with other values in its interface."""
    path = tmp_path / "edited.apc"
    with zipfile.ZipFile(VERSION_1 / name) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            content = old.read(member)
            if member == "interface.json":
                content = json.dumps(json.loads(content) | changes)
            new.writestr(member, content)
    return path


@pytest.mark.parametrize("name", CASES)
def test_it_is_saved_pickled_and_profiled(name, tmp_path):
    feed, expected = CASES[name]
    model = apc.load(VERSION_1 / f"{name}-{NATIVE}.apc", mapped=True)
    model.save(tmp_path / "new.apc")
    for copy in (apc.load(tmp_path / "new.apc"), pickle.loads(pickle.dumps(model)), model):
        assert_same(copy.run(feed), expected)
    kernels = bench.profile(model, feed, 1)
    assert sum(kernel.seconds for kernel in kernels) > 0
    assert any(kernel.gbytes for kernel in kernels)


@pytest.mark.parametrize("target", [NATIVE, FOREIGN])
@pytest.mark.parametrize("name", CASES)
def test_it_is_exported_to_c(name, target, tmp_path):
    feed, expected = CASES[name]
    example = Example(apc.Artifact.read(VERSION_1 / f"{name}-{target}.apc"), tmp_path)
    assert_same(example.run(list(feed.values())), expected)


@pytest.mark.parametrize("path", sorted(VERSION_1.glob("*.apc")), ids=lambda path: path.stem)
def test_it_describes_itself_as_it_did(path):
    with zipfile.ZipFile(path) as archive:
        old = json.loads(archive.read("interface.json"))
    artifact = pickle.loads(pickle.dumps(apc.Artifact.read(path)))
    new = json.loads(artifact.preferred.interface)
    for key in ("inputs", "outputs", "names", "definitions", "conditions", "arena_bytes"):
        assert new[key] == old[key]
    assert list(artifact.preferred.signature.failures) == old["failures"]
    for key in ("kernel", "ops", "flops", "bytes"):
        assert [each[key] for each in new["launches"]] == [each[key] for each in old["launches"]]


def test_its_state_lasts_through_a_failure():
    session = apc.load(VERSION_1 / f"stateful-{NATIVE}.apc").session()
    assert_same(session.run({"ids": [2]}), after([2]))
    with pytest.raises(apc.InputError, match=r"embedding.*has an index that is out of range$"):
        session.run({"ids": [7]})
    assert_same(session.run({"ids": [1, 0]}), after([2, 1, 0]))
    session.reset()
    assert_same(session.run({"ids": [1]}), after([1]))


@pytest.mark.parametrize("target", [NATIVE, "cuda"])
@pytest.mark.parametrize(
    "size", ["", "S0 +", "(S0", "S0 ** 2", "S0 // 0", "abs(S0)", "varies(1, 2)", "S9", "1.5", 7]
)
def test_a_malformed_size_is_damage(tmp_path, target, size):
    path = edited(tmp_path, f"dense-{target}.apc", arena_bytes=size)
    with pytest.raises(apc.ModelError, match=r"edited\.apc is damaged"):
        apc.Artifact.read(path)


def test_state_outside_the_weights_is_damage(tmp_path):
    state = [{"shape": [4], "offset": 1 << 20}] * 2
    with pytest.raises(apc.ModelError, match="is outside its weights"):
        apc.Artifact.read(edited(tmp_path, f"stateful-{NATIVE}.apc", state=state))


def test_opening_it_again_needs_no_compiler():
    path = VERSION_1 / f"loop-{NATIVE}.apc"
    apc.load(path)
    script = "import sys, apc; apc.load(sys.argv[1]); print({'xdsl', 'llvmlite'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"
