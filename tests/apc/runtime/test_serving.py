"""A model in a server: threads, processes, memory, signals and the floating-point mode."""

import ctypes
import mmap
import os
import pickle
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import apc
from apc import model as model_module
from apc.reference import Reference
from support import DEMO, ROOT, assert_same, need
from tiny_models import Pir
from version1 import NATIVE, VERSION_1


@pytest.fixture(scope="module")
def demo():
    return apc.compile(DEMO, threads=2)


@pytest.fixture(scope="module")
def demo_file(demo, tmp_path_factory):
    demo.save(path := tmp_path_factory.mktemp("built") / "demo.apc")
    return path


def image(batch, width):
    return np.random.default_rng(width).standard_normal((batch, 3, 32, width), np.float32)


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, check=True, timeout=300, stdout=subprocess.PIPE, **options
    ).stdout


def test_results_are_the_same_bits_on_every_run_and_thread_count(demo):
    feed = {"image": image(3, 401)}
    expected = demo.run(feed)
    assert_same(expected, Reference(DEMO).run(feed))
    for threads in (1, 2, 3, 7):
        model = apc.compile(DEMO, threads=threads)
        for _ in range(3):
            assert_same(model.run(feed), expected, tolerance=0)


def test_eight_threads_share_one_model(demo):
    feeds = [{"image": image(1 + n % 3, 40 + 50 * n)} for n in range(8)]
    expected = [demo.run(feed) for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        for results, wanted in zip(pool.map(demo.run, feeds * 25), expected * 25, strict=True):
            assert_same(results, wanted, tolerance=0)


def test_a_forked_child_runs_and_drops_its_parents_model():
    script = """
import os, sys, numpy, apc
model, feed = apc.compile(sys.argv[1], threads=2), {"image": numpy.ones((4, 3, 32, 400))}
[before], child = model.run(feed), os.fork()
assert numpy.array_equal(model.run(feed)[0], before)
del model
sys.exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
"""
    python("-c", script, DEMO)


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def test_workers_sleep_when_idle_and_end_with_their_model():
    tasks = Path("/proc/self/task")
    need(tasks.exists(), str(tasks))
    model, others = apc.compile(DEMO, threads=4), set(tasks.iterdir())
    model.run({"image": image(4, 400)})
    workers = set(tasks.iterdir()) - others
    assert len(workers) == 3

    def activity():
        """Each worker's state, and how often it has left the processor."""
        lines = [line for task in workers for line in (task / "status").read_text().splitlines()]
        return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

    def asleep_throughout():
        before = activity()
        time.sleep(0.2)
        return activity() == before and before.count("State:\tS (sleeping)") == 3

    assert any(asleep_throughout() for _ in range(50))
    del model
    wait_until(lambda: not any(task.exists() for task in workers))


def test_a_child_forked_while_other_threads_run_and_load(demo_file):
    script = """
import faulthandler, os, sys, threading, numpy, apc
model, feed = apc.load(sys.argv[1], threads=2), {"image": numpy.ones((4, 3, 32, 400))}
[before], done = model.run(feed), threading.Event()

def repeat(work):
    while not done.is_set():
        work()

for work in (lambda: model.run(feed), lambda: apc.load(sys.argv[1])):
    threading.Thread(target=repeat, args=[work]).start()
statuses = []
for _ in range(10):
    if os.fork() == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        models = model, apc.load(sys.argv[1], threads=2)
        os._exit(any((each.run(feed)[0] != before).any() for each in models))
    statuses.append(os.wait()[1])
done.set()
sys.exit(any(statuses))
"""
    python("-W", "ignore", "-c", script, demo_file)


def test_exit_frees_nothing_that_a_hook_a_daemon_thread_or_a_worker_uses():
    """The file has memory that grows in mid-run. Large blocks are unmapped as they are freed, and
    the rest overwritten."""
    script = """
import atexit, os, sys, threading, numpy

def check():
    for _ in range(3):
        print(all(map(numpy.array_equal, model.run(feed), before)))

def repeat(work, started):
    while True:
        work()
        started.set()

atexit.register(check)  # before apc's, so it runs after them
import apc
model = apc.load(sys.argv[1], threads=2)
feed = {"x": numpy.ones((50_000, 3), "float32"), "n": 9}
before = model.run(feed)
for work in (
    lambda: model.run(feed),
    lambda: apc.load(sys.argv[1], threads=2).run(feed | {"n": 1}),
):
    threading.Thread(target=repeat, args=[work, started := threading.Event()], daemon=True).start()
    started.wait()
"""
    strict = os.environ | {"MALLOC_PERTURB_": "85", "MALLOC_MMAP_THRESHOLD_": "4096"}
    assert python("-c", script, VERSION_1 / f"loop-{NATIVE}.apc", env=strict) == b"True\n" * 3


def test_code_loads_where_the_free_pages_are_gigabytes_apart(demo_file):
    """As in a server that has run for long. Code reaches its constants by 32-bit offsets."""
    script = """
import ctypes, mmap, sys, numpy, apc
feed = {"image": numpy.ones((1, 3, 32, 40))}
[before] = (first := apc.load(sys.argv[1])).run(feed)
page, gap = mmap.PAGESIZE, 5 << 30
libc, word = ctypes.CDLL(None), ctypes.c_size_t
libc.mmap.restype = word

def reserve(size):
    return libc.mmap(None, word(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, word(0))

start = reserve(9 * gap)
for size in (page << 12, page << 6, page):  # fill every hole above it
    while reserve(size) > start:
        pass
for number in range(1, 9):
    assert libc.munmap(word(start + number * gap), word(page)) == 0
assert numpy.array_equal(apc.load(sys.argv[1]).run(feed)[0], before)
"""
    python("-c", script, demo_file)


def test_a_pickle_runs_in_a_process_that_has_no_files_and_no_compiler(demo, tmp_path):
    demo.save(path := tmp_path / "demo.apc")
    feed = {"image": image(2, 77)}
    message = pickle.dumps((apc.load(path, threads=3).run, feed))
    path.unlink()
    script = """
import pickle, sys
run, feed = pickle.load(sys.stdin.buffer)
pickle.dump((run(feed), run.__self__.threads, "xdsl" in sys.modules), sys.stdout.buffer)
"""
    results, *facts = pickle.loads(python("-c", script, input=message))
    assert_same(results, demo.run(feed), tolerance=0)
    assert facts == [3, False]


def test_a_pickle_leaves_the_default_threads_to_the_other_side(demo_file, monkeypatch):
    message = pickle.dumps(apc.load(demo_file))
    monkeypatch.setattr(model_module, "usable_cores", lambda: 5)
    assert pickle.loads(message).threads == 5


def test_memory_does_not_grow_with_shapes_or_with_loads(demo_file):
    """The benchmark fails past its limits."""
    need(Path("/proc/self/task").exists(), "/proc")
    benchmark = ROOT / "benchmarks" / "serving.py"
    sizes = ["--shape=image=1-4,3,8-40,8-100", "--loads=300"]
    report = python(benchmark, "memory", demo_file, *sizes, text=True)
    assert "10000 shapes" in report and "300 loads" in report


def test_large_outputs_of_many_sizes_leave_no_memory_behind(tmp_path):
    g = Pir()
    product = g.op("matmul", g.input("x", -1, 1), g.weight("w", np.ones((1, 6000), np.float32)))
    apc.build(g.save(tmp_path, y=product)).save(path := tmp_path / "wide.apc")
    sizes = ["--shape=x=1-1300,1", "--calls=200", "--loads=1"]
    python(ROOT / "benchmarks" / "serving.py", "memory", path, *sizes)

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    model, kept, before = apc.load(path), [], resident()
    for number in range(10):
        model.run({"x": np.zeros((1300, 1))})
        kept += model.run({"x": np.full((50, 1), number)})
    assert resident() - before < 100e6  # each was made where 31 MB had been
    assert all((output == number).all() for number, output in enumerate(kept))


def test_ctrl_c_at_any_moment_leaves_models_usable(demo_file):
    script = """
import os, signal, sys, threading, time, numpy, apc
model, feed = apc.load(sys.argv[1], threads=2), {"image": numpy.ones((2, 3, 32, 64), "float32")}
[before] = model.run(feed)
for number in range(100):
    timer = threading.Timer(number * 3e-5, os.kill, [os.getpid(), signal.SIGINT])
    try:
        timer.start()
        while True:
            model.run(feed)
    except KeyboardInterrupt:
        assert numpy.array_equal(model.run(feed)[0], before)
"""
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    python("-c", handler + script, demo_file)


def test_signals_are_handled_during_a_loop_that_never_ends():
    script = """
import os, signal, sys, threading, apc
model, endless = apc.load(sys.argv[1]), {"x": [[0, 0, 0]], "n": -1}
signal.signal(signal.SIGINT, signal.default_int_handler)
ticks = []

def tick(*_):
    ticks.append(model.run({"x": [[0, 0, 0]], "n": 2}))
    if len(ticks) == 3:
        raise ValueError("from the handler")
    signal.setitimer(signal.ITIMER_REAL, 0.01)

signal.signal(signal.SIGALRM, tick)
for start in (threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start, tick):
    try:
        start()
        model.run(endless)
    except (KeyboardInterrupt, ValueError) as error:
        print(repr(error), model.run(endless | {"n": 4})[1])
"""
    output = python("-c", script, VERSION_1 / f"loop-{NATIVE}.apc", stderr=subprocess.STDOUT)
    assert output == b"KeyboardInterrupt() [4. 4. 4.]\nValueError('from the handler') [4. 4. 4.]\n"


class FloatMode:
    """Through glibc, whose `femode_t` ends with MXCSR on x86-64, and is FPCR on AArch64."""

    TOWARD_ZERO_AND_FLUSH = {"x86_64": 0xE040 << 32, "aarch64": 0x1C00000}  # noqa: RUF012

    def __init__(self):
        self.libm = ctypes.CDLL("libm.so.6")
        self.default = self.get()
        self.unusual = self.default | self.TOWARD_ZERO_AND_FLUSH[platform.machine()]

    def get(self):
        self.libm.fegetmode(ctypes.byref(mode := ctypes.c_uint64()))
        return mode.value & ~(0x3F << 32)  # without the flags that arithmetic raises

    def set(self, mode):
        self.libm.fesetmode(ctypes.byref(ctypes.c_uint64(mode)))


def test_the_callers_floating_point_mode_is_left_as_found_and_changes_no_result(tmp_path):
    need(platform.libc_ver()[0] == "glibc", "glibc")
    g, mode = Pir(), FloatMode()
    graph = g.save(tmp_path, y=g.op("multiply", g.input("a", -1), g.weight("b", np.float32([0.3]))))
    model = apc.compile(graph, threads=2)
    a = np.random.default_rng(0).random(2_000_000, np.float32)
    a[::1000] *= np.float32(1e-39)
    expected = a * np.float32(0.3)
    for given in (mode.unusual, mode.default):  # the workers start in the first
        mode.set(given)
        try:
            results = [model.run({"a": a[:size]})[0] for size in (None, None, None, 7)]
            left, numpys = mode.get(), a * np.float32(0.3)
        finally:
            mode.set(mode.default)
        assert left == given and np.array_equal(numpys, expected) == (given == mode.default)
        assert all(np.array_equal(result, expected[: result.size]) for result in results)
