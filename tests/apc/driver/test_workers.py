"""Compiling on several cores, from any kind of program, and with several programs at once."""

import os
import subprocess
import sys
from functools import partial

import pytest

import apc
from apc.driver import workers
from apc.driver.workers import Workers
from apc.modules import load_module
from support import DEMO, slow
from tiny_models import write_pir


@pytest.fixture
def only_workers(monkeypatch):
    """This process takes no task, unless a worker has failed at it."""
    monkeypatch.setattr(Workers, "_unclaimed", lambda self: ())


def results(tasks, count=1):
    with Workers("os") as pool:
        pool.start(count)
        return [outcome() for outcome in pool.run(tasks)]


def test_a_worker_does_tasks_and_ends_with_the_compile(only_workers):
    first, second = results([os.getpid, os.getpid])
    assert first == second != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


def test_what_a_task_prints_does_not_reach_the_pipe(only_workers):
    assert results([partial(os.write, 1, b"noise"), partial(max, 1, 2)]) == [5, 2]


def test_a_task_that_kills_its_worker_is_done_here(only_workers):
    code = f"__import__('os').getpid() == {os.getpid()} or __import__('os').abort()"
    assert results([partial(eval, code, {})]) == [True]


def test_an_error_is_raised_here_as_it_is(only_workers):
    with pytest.raises(ValueError, match="invalid literal"):
        results([partial(int, "x")])


@pytest.mark.parametrize("executable", [None, "/usr/sbin/uwsgi", "/absent/python3"])
def test_without_a_python_to_start_all_is_done_here(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert results([os.getpid]) == [os.getpid()]


def test_a_worker_of_another_release_takes_nothing(monkeypatch):
    monkeypatch.setattr(workers, "release_digest", lambda: "an older one")
    with Workers("os") as pool:
        pool.start(1)
        [(_, feeder)] = pool._started
        feeder.join()
        assert [outcome() for outcome in pool.run([os.getpid])] == [os.getpid()]


PRELUDE = f"""
import multiprocessing, sys, threading, apc
from apc.driver import codegen, workers
from apc.modules import load_module
print("started", flush=True)
codegen.Farm.expect = lambda farm, seconds: farm.start(1)
workers.Workers._unclaimed = lambda self: ()
workers._Job.task = property(lambda job: job[0] if threading.current_thread().daemon else None)
def build():
    apc.build(load_module({str(DEMO)!r})).save(sys.argv[1])
"""
"""Only a worker can do a task."""
PROGRAMS = {
    "no guard": "build()",
    "daemonic": """
child = multiprocessing.get_context("fork").Process(target=build, daemon=True)
child.start()
child.join()
""",
    "threads": """
threads = [threading.Thread(target=build) for _ in range(2)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
""",
    "notebook": """
import io
del sys.modules["__main__"].__file__
sys.stdin, sys.stdout = None, io.StringIO()
build()
""",
}


@pytest.mark.parametrize("kind", ["no guard", *map(slow, ["daemonic", "threads", "notebook"])])
def test_workers_give_the_same_file_in_any_program(tmp_path, monkeypatch, kind):
    apc.build(load_module(DEMO)).save(tmp_path / "alone.apc")
    monkeypatch.setenv("APC_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "program.py").write_text(PRELUDE + PROGRAMS[kind])
    command = [sys.executable, tmp_path / "program.py", tmp_path / "shared.apc"]
    assert subprocess.check_output(command, text=True) == "started\n"
    assert (tmp_path / "shared.apc").read_bytes() == (tmp_path / "alone.apc").read_bytes()


COMPILE = """
import os, sys, time, apc
def progress(step, done, total):
    if done == 0:
        if sys.argv[2:] == ["fork"] and os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print("compiling", flush=True)
        sys.stdin.readline()
print("ready", flush=True)
apc.build(sys.argv[1], progress=progress)
print("done")
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("APC_CACHE_DIR", str(tmp_path / "cache"))
    graph = write_pir(tmp_path / "net")

    def started(*arguments):
        command = [sys.executable, "-c", COMPILE, graph, *arguments]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert process.stdout.readline() == "ready\n"
        return process

    return started


def test_one_process_compiles_and_the_rest_wait(start):
    first = start()
    assert first.stdout.readline() == "compiling\n"
    others = [start(), start()]
    assert [process.communicate("\n")[0] for process in (first, *others)] == ["done\n"] * 3


@pytest.mark.parametrize("arguments", [[], slow(["fork"])])
def test_a_killed_process_blocks_no_other(start, arguments):
    with start(*arguments) as first:
        assert first.stdout.readline() == "compiling\n"
        second = start()
        first.kill()
        assert second.communicate("\n", timeout=120)[0] == "compiling\ndone\n"
