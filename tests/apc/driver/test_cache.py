"""The cache of compiled models: quick when it can be, and never wrong."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import apc
from apc.backend.targets import resolve
from apc.driver import cache, release
from support import assert_same
from tiny_models import (
    WEIGHT,
    X,
    dense_layer,
    legacy_program,
    weight_bytes,
    write_legacy,
    write_pir,
)
from version1 import NATIVE

pytestmark = pytest.mark.filterwarnings("error:compiled models are not cached")


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("APC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_has_warned", False)
    yield lambda: sorted((tmp_path / "cache" / "models").iterdir())
    release.release_digest.cache_clear()


@pytest.fixture
def graph(tmp_path):
    return write_pir(tmp_path / "net")


def is_hit(path, weight=WEIGHT, **options):
    """Also checks the model's answer."""
    steps = []
    model = apc.compile(path, progress=lambda *step: steps.append(step), **options)
    assert_same(model.run({"x": X}), [dense_layer(X, weight)])
    return not steps


@contextmanager
def one_warning(reason):
    with pytest.warns(RuntimeWarning, match=f"not cached.*{reason}. Set APC_CACHE_DIR") as caught:
        yield
    assert len(caught) == 1


def start_process(graph):
    script = (
        f"import apc, sys; [y] = apc.compile(sys.argv[1]).run({{'x': {X.tolist()}}});"
        "print(y.tolist(), 'xdsl' in sys.modules)"
    )
    return subprocess.Popen(
        [sys.executable, "-c", script, graph], stdout=subprocess.PIPE, text=True
    )


def test_a_hit_imports_no_xdsl(graph, tmp_path):
    for path in (graph, write_legacy(tmp_path / "old", "__model__", None)):
        assert not is_hit(path)
        assert start_process(path).communicate()[0] == f"{dense_layer(X).tolist()} False\n"


def test_a_copy_hits_with_any_number_of_threads(graph, tmp_path):
    assert not is_hit(graph, threads=1)
    assert is_hit(write_pir(tmp_path / "copy"), threads=3)


def test_changed_weights_miss_though_size_and_time_are_the_same(graph):
    assert not is_hit(graph)
    weights = graph.with_suffix(".pdiparams")
    before = weights.stat()
    write_pir(graph.parent, weight=-WEIGHT)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not is_hit(graph, -WEIGHT)


def test_a_changed_graph_misses(graph):
    assert not is_hit(graph)
    graph.write_text(graph.read_text().replace("1.add", "1.subtract"))
    assert_same(apc.compile(graph).run({"x": X}), [-dense_layer(-X)])


def test_separate_weights_count_behind_a_link_and_other_files_do_not(tmp_path):
    graph = write_legacy(tmp_path / "net", "__model__", None, legacy_program("linked/w"))
    (graph.parent / "linked").symlink_to(tmp_path)
    for weight in (WEIGHT, -WEIGHT):
        (tmp_path / "w").write_bytes(weight_bytes(weight))
        assert not is_hit(graph, weight)
    (graph.parent / "notes.txt").write_text("new")
    assert is_hit(graph, -WEIGHT)


def test_a_model_replaced_while_it_compiles_is_not_stored(graph):
    def replace(step, done, total):
        if done == 0:
            write_pir(graph.parent / "new", weight=-WEIGHT)
            (graph.parent / "new" / "inference.pdiparams").replace(graph.with_suffix(".pdiparams"))

    apc.compile(graph, progress=replace)
    assert not is_hit(write_pir(graph.parent))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(WEIGHT[0].tobytes(), WEIGHT[1].tobytes()),
        lambda data: data.replace(b"apc_run", b"apc_rum"),
        lambda data: data[:-1],
        lambda data: b"",
    ],
)
def test_a_damaged_entry_is_replaced(graph, entries, damage):
    assert not is_hit(graph)
    [entry] = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_hit(graph), is_hit(graph)] == [False, True]


def test_an_entry_that_cannot_be_opened_is_a_miss(graph, entries):
    assert not is_hit(graph)
    [entry] = entries()
    entry.unlink()
    entry.mkdir()
    with one_warning("Is a directory"):
        assert not is_hit(graph)


def test_code_is_not_loaded_from_a_folder_that_others_can_write_to(graph, entries):
    assert not is_hit(graph)
    entries()[0].parent.chmod(0o777)
    with one_warning("cache/models: Another user owns it or can write to it"):
        assert not is_hit(graph)


def test_a_home_that_is_absent_or_cannot_be_written_to_gives_one_warning(graph, monkeypatch):
    def no_home():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.delenv("APC_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(graph))  # not even root can make a folder in a file
    with one_warning("inference.json/.cache/apc/models: Not a directory"):
        assert [is_hit(graph), is_hit(graph, keep=["relu"]), is_hit(graph)] == [False, False, False]
    monkeypatch.setattr(Path, "home", no_home)
    monkeypatch.setattr(cache, "_has_warned", False)
    with one_warning("Could not determine home directory"):
        assert not is_hit(graph)


@pytest.mark.slow
def test_concurrent_compiles_leave_one_whole_entry(graph, entries):
    for process in [start_process(graph) for _ in range(3)]:
        assert process.communicate()[0].startswith(str(dense_layer(X).tolist()))
    assert len(entries()) == 1
    assert is_hit(graph)


def test_the_entry_used_longest_ago_goes_first(tmp_path, entries, monkeypatch):
    def use(factor):
        return is_hit(write_pir(tmp_path / "net", weight=WEIGHT * factor), WEIGHT * factor)

    assert not use(1)
    [first] = entries()
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * first.stat().st_size)
    assert not use(2)
    for entry in entries():
        os.utime(entry, (0, 1 if entry == first else 2))
    assert [use(1), use(3), len(entries()), use(1), use(2)] == [True, False, 2, True, False]


def test_only_the_user_can_reach_the_entries(graph, entries):
    assert not is_hit(graph)
    assert entries()[0].parent.stat().st_mode & 0o077 == 0


def test_code_is_not_loaded_from_another_users_folder(graph, monkeypatch):
    assert not is_hit(graph)
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    with one_warning("Another user owns it or can write to it"):
        assert not is_hit(graph)


def test_every_option_and_target_has_its_own_entry(graph, entries):
    assert not is_hit(graph)
    others = [{"dims": {"x": [2, 3]}}, {"disable": ["Pooling"]}, {"keep": ["relu"]}]
    others += [{"target": NATIVE}] * (resolve("cpu").name != NATIVE)
    for options in others:
        assert [is_hit(graph, **options), is_hit(graph, **options)] == [False, True]
    before = len(entries())
    for precision in ("tf32", "float16"):
        apc.build(graph, "cuda", precision=precision)
    assert len(entries()) == before + 2


@pytest.mark.parametrize(
    "edited", ["runtime/pool_layout.py", "ap_passes/cpu/matmul.py", "expr/*.py"]
)
def test_a_change_to_the_compilers_source_misses(graph, monkeypatch, edited):
    def read(path, original=Path.read_bytes):
        return original(path) + b"#" * path.match(edited)

    assert not is_hit(graph)
    monkeypatch.setattr(Path, "read_bytes", read)
    release.release_digest.cache_clear()  # as in a new process
    assert not is_hit(graph)


def test_another_release_of_xdsl_misses(graph, monkeypatch):
    assert not is_hit(graph)
    monkeypatch.setattr(
        release, "version", lambda name, real=release.version: real(name) + "x" * (name == "xdsl")
    )
    release.release_digest.cache_clear()
    assert not is_hit(graph)


def test_a_full_disk_leaves_nothing_behind_and_spares_an_older_file(graph, entries, tmp_path):
    (older := tmp_path / "model.apc").write_bytes(b"older")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with one_warning("File too large"):
            assert not is_hit(graph)
        with pytest.raises(apc.Error, match=r"cannot write .*model\.apc: File too large"):
            apc.build(graph).save(older)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (entries(), older.read_bytes(), list(tmp_path.glob(".*"))) == ([], b"older", [])
    assert [is_hit(graph), is_hit(graph)] == [False, True]


def test_what_a_killed_writer_leaves_is_never_loaded_and_goes_in_its_turn(
    graph, entries, monkeypatch
):
    script = """
import os, signal, sys, zipfile, apc
def die(archive, *_):
    archive.fp.flush()
    os.kill(os.getpid(), signal.SIGKILL)
zipfile.ZipFile.writestr = die
apc.build(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, graph]).returncode == -signal.SIGKILL
    [partial] = entries()
    monkeypatch.setattr(cache, "MAX_BYTES", partial.stat().st_size)
    assert [is_hit(graph), is_hit(graph), partial.exists()] == [False, True, False]
