"""The `.apc` file: what it holds, and what is said about one that cannot be used."""

import ast
import hashlib
import json
import os
import pickle
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import apc
from apc.backend.targets import resolve
from apc.modules import load_module
from apc.reference import Reference
from apc.runtime import processor
from apc.runtime.processor import HOST_ARCHITECTURE
from support import DEMO, assert_same
from tiny_models import BIAS, WEIGHT, Pir, X, dense_layer, weight_bytes, write_pir
from version1 import FOREIGN, NATIVE, VERSION_1

HOST = resolve("cpu")


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return write_pir(tmp_path_factory.mktemp("dense"))


@pytest.fixture
def path(graph, tmp_path):
    apc.compile(graph).save(file := tmp_path / "模型 1.apc")
    return file


def assert_works(model):
    assert_same(model.run({"x": X}), [dense_layer(X)])


def repacked(path, changes, compression=zipfile.ZIP_STORED):
    """A member that is changed to None is left out."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(other := path.with_name("other.apc"), "w", compression) as archive:
        for name, content in reversed(members.items()):
            if content is not None:
                archive.writestr(name, content)
    return other


def with_manifest(path, **changes):
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    return repacked(path, {"manifest.json": json.dumps(manifest | changes)})


def test_a_version_1_file_still_runs():
    model = apc.load(VERSION_1 / f"dense-{NATIVE}.apc", threads=3)
    assert str(model.inputs[1]) == "x: float32 [batch, 3]"
    for batch, count in [(2, 2), (100_001, 100_001), (5, 1)]:
        x, ids = np.resize(X, (batch, 3)) / 8, np.arange(count) % 3
        powers = np.exp(dense_layer(x))
        expected = [powers / powers.sum(1, keepdims=True) + WEIGHT[ids], WEIGHT[ids]]
        assert_same(model.run({"ids": ids, "x": x}), expected)
    with pytest.raises(apc.InputError, match="embedding"):
        model.run({"ids": [0, 3], "x": X})
    with pytest.raises(apc.InputError, match="broadcast the sizes 2 and 3"):
        model.run({"ids": [0, 1, 2], "x": X})


def test_a_version_1_file_with_a_loop_and_a_late_output_still_runs():
    model = apc.load(VERSION_1 / f"loop-{NATIVE}.apc")
    for x, n in [(X, 2), (X[:1], 0), (np.resize(X, (5000, 3)), 9)]:
        total = x + n
        expected = [total[0] if len(x) == 1 else total, total[total > 3]]
        assert_same(model.run({"x": x, "n": n}), expected)
    assert all(seconds >= 0 for _, seconds in model.profile({"x": X, "n": 3}))


NUMPY_ALONE = """
import json, sys

class Uninstalled:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "apc", "numpy", *sys.argv[3:]}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Uninstalled())
import apc
print(json.dumps([y.tolist() for y in apc.load(sys.argv[1]).run(json.loads(sys.argv[2]))]))
"""


def run_with_numpy_alone(path, feed, *also):
    command = [sys.executable, "-c", NUMPY_ALONE, path, json.dumps(feed), *also]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def test_numpy_alone_runs_it(path):
    assert run_with_numpy_alone(path, {"x": X.tolist()}) == [dense_layer(X).tolist()]


def test_loading_imports_no_slow_module_that_numpy_does_not(path):
    script = """
import sys, numpy
before = set(sys.modules)
import apc
apc.load(sys.argv[1]).run({"x": [[1, 2, 3]]})
print(*set(sys.modules) - before)
"""
    added = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "apc.model" in added
    assert not {"dataclasses", "hashlib", "pathlib", "shutil", "zipfile"}.intersection(added)


def test_it_is_a_plain_zip_with_the_weights_at_a_page(path):
    model = apc.load(path, mapped=True)
    code = f"{model.target}/{HOST_ARCHITECTURE}.bin"
    interface = f"{model.target}/interface.json"
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert archive.namelist() == ["weights.bin", "manifest.json", interface, code]
        assert archive.read(code) == model.variant.host_image().code
        assert json.loads(archive.read("manifest.json"))["version"] == 2
        assert path.read_bytes()[4096:].startswith(archive.read("weights.bin"))
    maps = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line]
    assert model.variant.weights.block.ctypes.data == int(maps[0].partition("-")[0], 16) + 4096


def test_the_same_model_is_the_same_bytes(graph, path):
    fresh = apc.build(graph, observe=lambda step, module: None)
    for artifact in (fresh, apc.load(path), pickle.loads(pickle.dumps(fresh))):
        artifact.save(again := path.with_name("again.apc"))
        assert again.read_bytes() == path.read_bytes()


def test_a_model_outlives_its_file_and_may_be_saved_over_it(path, tmp_path):
    model = apc.load(path)
    model.save(path)
    assert_works(apc.load(path))
    apc.build(write_pir(tmp_path / "new", weight=-WEIGHT)).save(path)
    assert_works(model)
    path.unlink()
    assert_works(model)


def test_writing_into_its_file_or_its_sources_changes_no_model(tmp_path, monkeypatch):
    monkeypatch.setenv("APC_CACHE_DIR", str(tmp_path / "cache"))
    graph, path = write_pir(tmp_path), tmp_path / "model.apc"
    (compiled := apc.compile(graph)).save(path)
    models = compiled, apc.compile(graph), apc.load(path), Reference(graph)
    [entry] = (tmp_path / "cache" / "models").iterdir()
    for kept in (1, 0):
        for file in (path, entry, graph.with_suffix(".pdiparams")):
            file.write_bytes(bytes(kept * file.stat().st_size))
        for model in models:
            assert_works(model)


@pytest.mark.parametrize("as_module", [False, True])
def test_weights_that_change_in_mid_compile_are_refused(tmp_path, as_module):
    def overwrite(step, done, total):
        if step == "ap-fuse":
            graph.with_suffix(".pdiparams").write_bytes(weight_bytes(-BIAS, -WEIGHT))

    graph = write_pir(tmp_path, weight=3 * WEIGHT)
    with pytest.raises(apc.ModelError, match="pdiparams changed while it was being compiled"):
        apc.compile(load_module(graph) if as_module else graph, progress=overwrite)


def test_threads_and_device_must_be_integers(path, graph):
    for name in ("threads", "device"):
        for value in (2.0, True, "2", np.float32(2), np.True_, [2]):
            for open_model, source in (apc.load, path), (apc.compile, graph):
                with pytest.raises(apc.UnsupportedError, match=f"{name} is .*must be an integer"):
                    open_model(source, **{name: value})
    model = apc.load(path, np.uint8(200), device=np.int64(0))
    assert type(model.threads) is int and model.threads == 200
    assert_works(apc.load(path, np.int8(2)))


def test_a_model_without_weights(tmp_path):
    g = Pir()
    apc.build(g.save(tmp_path, y=g.op("relu", g.input("x", -1, 3)))).save(tmp_path / "relu.apc")
    assert_same(apc.load(tmp_path / "relu.apc").run({"x": X}), [np.maximum(X, 0)])


def test_it_can_be_written_to_a_pipe(path):
    reader, writer = os.pipe()
    apc.load(path).save(f"/dev/fd/{writer}")
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        (piped := path.with_name("piped.apc")).write_bytes(pipe.read())
    assert_works(apc.load(piped))


def test_another_order_alignment_and_unknown_parts_are_accepted(path):
    assert_works(apc.load(repacked(with_manifest(path, note="new"), {"labels.txt": "a"})))


def test_no_damage_to_one_byte_and_no_cut_goes_unnoticed(path):
    data, good = path.read_bytes(), apc.Artifact.read(path)
    damaged = path.with_name("damaged.apc")
    directory = data.rindex(b"weights.bin") - 64
    places = [*range(80), *range(80, directory, 61), *range(directory, len(data))]
    for place in places:
        for bit in (1, 128):
            damaged.write_bytes(data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :])
            try:
                read = apc.Artifact.read(damaged)
            except apc.ModelError as error:
                assert str(damaged) in str(error)
            else:  # padding, a date or the like
                assert pickle.dumps(read) == pickle.dumps(good)
                del read
    for place in places[::7]:
        damaged.write_bytes(data[:place])
        with pytest.raises(apc.ModelError, match=r"is empty|is not an \.apc file|is cut short"):
            apc.load(damaged)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"manifest.json": None}, "is not an .apc file: it has no manifest.json"),
        ({"weights.bin": None}, "it has no weights.bin"),
        ({"manifest.json": '{"format": "other"}'}, "is not an .apc file"),
        ({"manifest.json": "[]"}, "its description is malformed"),
        ({f"{HOST.name}/interface.json": "{}"}, "its description is malformed"),
        ({f"{HOST.name}/interface.json": b"\xff"}, "its description is malformed"),
        ({f"{HOST.name}/{HOST.architecture}.bin": b"not code"}, "does not hold the functions"),
    ],
)
def test_a_zip_with_other_contents(path, changes, cause):
    with pytest.raises(apc.ModelError, match=f"other.apc.*{cause}"):
        apc.load(repacked(path, changes))


def test_what_is_not_an_apc_file(path, graph, tmp_path):
    for given, cause in {
        graph: "is not an .apc file; make one with apc build",
        tmp_path: "Is a directory",
        tmp_path / "absent": "No such file",
        repacked(path, {}, zipfile.ZIP_DEFLATED): "its manifest.json is compressed",
    }.items():
        with pytest.raises(apc.ModelError, match=cause):
            apc.load(given)
    with pytest.raises(apc.ModelError, match=r"is compiled already; open it with apc\.load"):
        apc.compile(path)
    with pytest.raises(apc.Error, match=r"cannot write .*No such file"):
        apc.load(path).save(tmp_path / "absent" / "model.apc")


def test_a_newer_file_is_refused_whatever_else_it_holds(path):
    with pytest.raises(apc.UnsupportedError, match=r"format version 3.*upgrade ap-dialects"):
        apc.load(with_manifest(path, version=3, variants=None))


def test_a_file_for_another_architecture_is_built_once_and_refused_here(graph, tmp_path):
    steps = []
    apc.build(graph, FOREIGN).save(path := tmp_path / "foreign.apc")
    assert apc.build(graph, FOREIGN, progress=steps.append).processor.name == FOREIGN
    assert not steps
    for file in (path, VERSION_1 / f"dense-{FOREIGN}.apc"):
        with pytest.raises(apc.UnsupportedError, match=f"code for {FOREIGN}: it needs "):
            apc.load(file)
    with pytest.raises(apc.UnsupportedError, match=f"cannot run code for {FOREIGN}"):
        apc.compile(graph, FOREIGN)


def test_the_missing_features_are_named(path, monkeypatch):
    artifact = apc.Artifact.read(path)
    [variant] = artifact.variants
    variant.processor = variant.processor._replace(features=("avx2", "avx512f", "avx512vl"))
    artifact.save(path)
    monkeypatch.setattr(processor, "_features", lambda: {"avx2"})
    with pytest.raises(apc.UnsupportedError, match=r"this processor lacks avx512f, avx512vl$"):
        apc.load(path)


@pytest.fixture
def fleet(graph, tmp_path):
    apc.build(graph, [FOREIGN, "cuda", NATIVE, "cpu"]).save(file := tmp_path / "fleet.apc")
    return file


def test_loading_picks_the_best_of_several_targets(fleet):
    model = apc.load(fleet)
    assert model.target == apc.Artifact.read(fleet).processor.name == HOST.name
    assert_works(model)
    chosen = pickle.loads(pickle.dumps(apc.load(fleet, target=NATIVE)))
    assert chosen.target == NATIVE
    assert_works(chosen)
    chosen.save(again := fleet.with_name("again.apc"))
    assert again.read_bytes() == fleet.read_bytes()
    assert apc.Artifact.read(fleet).choose("cuda").ptx
    with pytest.raises(apc.UnsupportedError, match=r"has no code for tpu, only for .*cuda"):
        apc.load(fleet, target="tpu")
    with pytest.raises(apc.UnsupportedError, match=f"cannot run code for {FOREIGN}"):
        apc.load(fleet, target=FOREIGN)


def test_each_obstacle_is_named(graph, tmp_path, monkeypatch):
    apc.build(graph, ["x86-64-v2", "aarch64", "cuda"]).save(path := tmp_path / "fleet.apc")
    monkeypatch.setattr(processor, "HOST_ARCHITECTURE", "x86_64")
    monkeypatch.setattr(processor, "_features", frozenset)
    message = "x86-64-v2: this processor lacks cx16, .*; nor for aarch64: it needs aarch64"
    with pytest.raises(apc.UnsupportedError, match=message):
        apc.load(path)


def test_targets_that_pack_alike_share_their_weights(graph, tmp_path):
    apc.build(graph, ["x86-64", "x86-64-v2"]).save(path := tmp_path / "two.apc")
    first, second = (variant.weights for variant in apc.Artifact.read(path).variants)
    assert first.extents == second.extents
    assert first.block.size == first.size > 0


def test_the_manifest_records_the_compiler_and_the_source(graph, path):
    files = graph, graph.with_suffix(".pdiparams")
    digests = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
    artifact = apc.Artifact.read(path)
    assert artifact.source_hash == hashlib.sha256(digests).hexdigest()
    assert artifact.compiler_version == apc.__version__ == version("ap-dialects")


def test_a_weight_outside_the_file_is_damage(path):
    with zipfile.ZipFile(path) as archive:
        [variant] = json.loads(archive.read("manifest.json"))["variants"]
    for extent in ([0, 1 << 40], [-64, 64], [1, 0], [64, -64]):
        with pytest.raises(apc.ModelError, match="a weight is misplaced"):
            apc.load(with_manifest(path, variants=[variant | {"weights": [extent]}]))


def test_a_zip64_directory_is_read(path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    apc.load(path).save(path)
    assert b"PK\x06\x06" in path.read_bytes()
    assert_works(apc.load(path))


def test_a_version_1_file_is_saved_as_version_2(tmp_path, monkeypatch):
    apc.Artifact.read(VERSION_1 / f"loop-{NATIVE}.apc").save(path := tmp_path / "new.apc")
    [total, _] = run_with_numpy_alone(path, {"x": X.tolist(), "n": 2})
    assert total == (X + 2).tolist()
    monkeypatch.setenv("APC_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_with_numpy_alone(VERSION_1 / f"loop-{NATIVE}.apc", {}, "ap_dialects", "ap_passes")
    assert "has format version 1, which needs xdsl; install" in failure.value.stderr


def test_sizes_stay_in_the_documented_language():
    fields = json.loads(apc.build(DEMO).preferred.interface)
    sizes = [
        fields["arena_bytes"],
        *fields["definitions"].values(),
        *(size for spec in fields["inputs"] + fields["outputs"] for size in spec["shape"]),
        *(condition[side] for condition in fields["conditions"] for side in ("left", "right")),
        *(launch[work] for launch in fields["launches"] for work in ("flops", "bytes")),
    ]
    names = {*fields["symbols"], "threads", "min", "max", "broadcast", "varies"}
    kinds = "Expression BinOp UnaryOp Call Name Load Constant Add Sub USub Mult FloorDiv Mod"
    for node in (node for size in sizes for node in ast.walk(ast.parse(size, mode="eval"))):
        assert type(node).__name__ in kinds.split()
        assert not isinstance(node, ast.Name) or node.id in names
