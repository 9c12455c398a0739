"""apc in Windows' Python, under wine. scripts/set_up_windows.sh makes what these tests need."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import apc
from ap_dialects import ap
from apc.backend.linker import link
from apc.backend.machine import function_attributes, llvm, target_machine
from apc.backend.objects import ObjectCode
from apc.backend.support import support_objects
from apc.backend.windows import DLL_FUNCTIONS
from apc.runtime.processor import HOST_ARCHITECTURE, X86_64
from graphs import Graph
from support import DEMO, ROOT, assert_same, need, need_program
from tiny_models import Pir, X, dense_layer, write_pir
from version1 import VERSION_1

FOLDER = Path(need(os.environ.get("APC_WINDOWS_DIR"), "Windows' Python in $APC_WINDOWS_DIR"))
WINE = need_program("wine")
need(HOST_ARCHITECTURE == X86_64, "an x86-64 processor")

VARIABLES = os.environ | {
    "APC_CACHE_DIR": "cache",
    "PYTHONPATH": f"Z:{ROOT};Z:{ROOT / 'passes'}",
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",
    "WINEPREFIX": str(FOLDER / "wine"),
}
PROLOGUE = """
import os, pickle, sys, warnings
import numpy as np
import apc
assert sys.platform == "win32"
warnings.simplefilter("error")
with open("given.pickle", "rb") as file:
    given = pickle.load(file)
"""
EPILOGUE = """
with open("result.pickle", "wb") as file:
    pickle.dump(result, file)
"""
BINARY = ap.PowOp, ap.FmodOp
IMAGE = np.random.default_rng(0).standard_normal((2, 3, 32, 200), np.float32)


class Windows:
    """Each test has a folder, which is the current one and holds the cache."""

    def __init__(self, folder):
        self.folder = folder

    def python(self, *arguments):
        """Gives the exit status and the output."""
        done = subprocess.run(
            [WINE, FOLDER / "python" / "python.exe", *arguments],
            cwd=self.folder,
            env=VARIABLES,
            input=b"",
            capture_output=True,
            timeout=300,
        )
        return done.returncode, (done.stdout + done.stderr).decode("cp1252", "replace")

    def run(self, script, given=None):
        """The script has the variable `given`, and sets `result`."""
        (self.folder / "given.pickle").write_bytes(pickle.dumps(given))
        (self.folder / "script.py").write_text(PROLOGUE + script + EPILOGUE)
        status, output = self.python("script.py")
        assert status == 0, output
        return pickle.loads((self.folder / "result.pickle").read_bytes())

    def command(self, line):
        status, output = self.python("-m", "apc", *line.split())
        assert status == 0, output
        return output


@pytest.fixture
def windows(tmp_path):
    """wine's services start first, or they would hold a test's pipes open. They end by themselves,
    ten seconds after the last program."""
    for command in ([need_program("wineserver"), "-p10"], [WINE, "cmd", "/c", "exit"]):
        subprocess.run(command, env=VARIABLES, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return Windows(tmp_path)


def test_a_file_from_linux_gives_the_same_bits_with_numpy_alone(windows):
    apc.build(DEMO, ["cpu", "x86-64"]).save(path := windows.folder / "demo.apc")
    script = """
import time
from concurrent.futures import ThreadPoolExecutor
result = []
for threads, mapped in (1, True), (4, False):
    model = apc.load("demo.apc", threads, mapped=mapped)
    model.run(given)
    time.sleep(0.2)  # the workers fall asleep
    with ThreadPoolExecutor(3) as pool:
        result += [(model.target, y) for [y] in pool.map(model.run, [given] * 6)]
    del model
assert not {"llvmlite", "elftools", "xdsl"} & set(sys.modules)
"""
    model = apc.load(path)
    [expected] = model.run({"image": IMAGE})
    results = windows.run(script, {"image": IMAGE})
    assert len(results) == 12
    for target, result in results:
        assert target == model.target
        np.testing.assert_array_equal(result, expected)


def test_windows_says_how_many_cores_there_are(windows):
    script = """
import os
from apc.runtime import cores
result = cores._physical_cores(), os.cpu_count()
"""
    cores, cpus = windows.run(script, None)
    assert 1 <= cores <= cpus


def test_the_c_librarys_mathematics(windows):
    g = Graph()
    x = g.input(g.size(), dtype="float32")
    y = g.input(g.size(), dtype="float64")
    outputs = [value.apply(op) for value in (x, y) for op in (ap.SinOp, ap.CosOp, ap.RoundOp)]
    outputs += [y.apply(op) for op in (ap.ExpOp, ap.LogOp, ap.TanhOp, ap.ErfOp)]
    outputs += [g.tracer.emit(op(v.value, (v / 3 + 1).value)) for v in (x, y) for op in BINARY]
    model = apc.compile(g.module(outputs), "x86-64", threads=3)
    assert {"sinf", "nearbyintf", "pow", "fmod", "erf"} <= set(model.variant.host_image().imports)
    values = np.linspace(0.1, 9, 300_001)
    script = """
model, feed = given
result = model.run(feed)
model.run({name: x[:200_000] for name, x in feed.items()})  # the large outputs above are held
"""
    feed = {"x0": values.astype(np.float32), "x1": values}
    assert_same(windows.run(script, (model, feed)), model.run(feed), 1e-6)


def test_every_function_of_the_adapter_is_there_and_a_large_frame_works(windows):
    text = f"""
    declare void @llvm.memset(ptr, i8, i64, i1)
    declare float @ldexpf(float, i32)
    define i64 @f(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i32 %power)
        {" ".join(function_attributes(X86_64))} {{
      %frame = alloca i8, i64 600000, align 64
      call void @llvm.memset(ptr %frame, i8 3, i64 600000, i1 true)
      %at = getelementptr i8, ptr %frame, i64 %e
      %byte = load volatile i8, ptr %at
      %x = uitofp i8 %byte to float
      %scaled = call float @ldexpf(float %x, i32 %power)
      %result = fptosi float %scaled to i64
      ret i64 %result
    }}"""
    code = ObjectCode.read(target_machine(X86_64).emit_object(llvm.parse_assembly(text)))
    script = """
import ctypes
from apc.runtime.image import LoadedImage
from apc.runtime.system import function_address
image, names = given
assert all(map(function_address, names))
loaded = LoadedImage(image)
result = loaded.function("f", *[ctypes.c_int64] * 7)(0, 0, 0, 0, 599_999, 4)
"""
    image = link([code, *support_objects(X86_64)], ["f"])
    assert windows.run(script, (image, DLL_FUNCTIONS)) == 3 << 4


def test_a_loop_grows_buffers_is_profiled_and_is_interrupted(windows):
    script = """
import signal, threading, time
model, x = given
outputs = [model.run({"x": x[:rows], "n": 9}) for rows in (2, len(x))]
began = time.perf_counter()
seconds = sum(seconds for _, seconds in model.profile({"x": x, "n": 3}))
assert 0 < seconds <= time.perf_counter() - began
threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
try:
    model.run({"x": x, "n": -1})
except KeyboardInterrupt:
    result = [*outputs, model.run({"x": x, "n": 9})]
"""
    model = apc.compile(VERSION_1 / "loop.mlir", threads=2)
    x = np.resize(X, (50_000, 3))
    for rows, outputs in zip((2, len(x), len(x)), windows.run(script, (model, x)), strict=True):
        assert_same(outputs, model.run({"x": x[:rows], "n": 9}), 0)


def test_a_compile_gives_linuxs_bytes_and_is_cached(windows):
    script = """
apc.build(given, ["x86-64-v3", "aarch64"]).save("demo.apc")
steps = []
apc.build(given, ["aarch64", "x86-64-v3"], progress=lambda *step: steps.append(step))
result = steps, len(os.listdir("cache/models"))
"""
    assert windows.run(script, f"Z:{DEMO}") == ([], 1)
    apc.build(DEMO, ["x86-64-v3", "aarch64"]).save(on_linux := windows.folder / "linux.apc")
    assert (windows.folder / "demo.apc").read_bytes() == on_linux.read_bytes()


def test_a_file_is_replaced_once_its_reader_has_closed_it(windows):
    script = """
import threading
given.save("model.apc")
reader = open("model.apc", "rb")
threading.Timer(0.2, reader.close).start()
given.save("model.apc")
mapped = apc.load("model.apc", mapped=True)
with open("model.apc", "rb"):
    try:
        given.save("model.apc")
    except apc.Error as error:
        result = str(error), [name for name in os.listdir() if name.endswith(".partial")]
"""
    message, leftovers = windows.run(script, apc.build(write_pir(windows.folder)))
    assert message.startswith("cannot write model.apc")
    assert not leftovers


def test_a_version_1_file_is_refused_with_the_way_out(windows):
    status, output = windows.python("-m", "apc", "bench", f"Z:{VERSION_1}/dense-x86-64.apc")
    assert status == 1
    assert "an older release built it for linux only; build it again" in output


def test_the_commands(windows):
    write_pir(windows.folder / "net")
    np.save(windows.folder / "x.npy", X)
    assert apc.__version__ in windows.command("--version")
    assert "Built for" in windows.command("build net -o net.apc")
    windows.command("run net.apc -i x=x.npy -o y.npz")
    assert_same(list(np.load(windows.folder / "y.npz").values()), [dense_layer(X)])
    assert "p50" in windows.command("bench net.apc --shape x=4,3 --runs 3")
    windows.command("verify net")
    windows.command("build net.apc -o net.o")
    assert ObjectCode.read((windows.folder / "net.o").read_bytes()).symbols


def test_a_name_that_the_code_page_lacks_is_shown_escaped(windows):
    g = Pir()
    g.save(windows.folder / "net", y=g.op("relu", g.input("图", -1, 3)))
    assert r"\u56fe: float32" in windows.command("inspect net --dump ir --graph net.dot")
    assert any((windows.folder / "ir").iterdir())
