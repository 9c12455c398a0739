"""The `apc` command."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import pytest

from apc import cli, compile
from apc.frontend.files.model_files import find_graph
from apc.tools import bench
from support import DEMO, assert_same, need_module, need_program
from tiny_models import Pir, X, dense_layer, write_legacy, write_pir

COMMAND = [sys.executable, "-m", "apc"]
BRANCH = """
!chosen = tensor<?xf32, #shape.dims<S0>>
shape.SymbolicDim @S0 found
func.func @main(%test: tensor<i1>, %x: tensor<2xf32>, %y: tensor<3xf32>) -> !chosen {
  %chosen = ap.if %test (%a = %x, %b = %y) {
    %power = pd_op.exp(%a) : tensor<2xf32>
    ap.yield %power
  } else (%c = %x, %d = %y) {
    %positive = pd_op.relu(%d) : tensor<3xf32>
    ap.yield %positive
  } : !chosen
  func.return %chosen : !chosen
}
"""
WRONG_RULE = """
from ap_dialects import pd_op
from ap_passes.drr import Rule

class Wrong(Rule):
    def source(self, o, t):
        t.y = o.add.native(pd_op.AddOp, t.a, t.b)

    def result(self, o, t):
        t.y = o.subtract.build(pd_op.SubtractOp, t.a, t.b)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pir(tmp_path / "net")
    np.save("x.npy", X)
    return tmp_path


@pytest.fixture
def apc(folder, monkeypatch, capsys):
    """Gives what was printed, and the exit status, which is the message for an `apc.Error`."""

    def invoke(line):
        monkeypatch.setattr(sys, "argv", ["apc", *line.split()])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return capsys.readouterr().out, ending.value.code

    (folder / "demo").symlink_to(DEMO)
    return invoke


def test_run_lists_and_saves_the_outputs(apc, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    assert apc("run net -i x=~/x.npy -o out.npz") == ("y: float32 [2, 4]\n", 0)
    assert_same([np.load("out.npz")["y"]], [dense_layer(X)])


def test_bfloat16_is_read_and_saved_as_float32(apc, folder):
    g = Pir()
    g.save(folder / "half", y=g.op("relu", g.input("x", -1, 3, dtype="bfloat16")))
    assert apc("run half -i x=x.npy -o out.npz") == ("y: bfloat16 [2, 3]\n", 0)
    assert_same([np.load("out.npz")["y"]], [np.maximum(X, 0)])


def test_any_output_name_is_saved_inside_the_archive(apc, folder):
    g = Pir()
    y = g.op("relu", g.input("x", -1, 3))
    g.save(folder / "names", **{"file": y, "scale/输出": y, "../up": y})
    assert apc("run names -i x=x.npy -o out.npz")[1] == 0
    assert list(np.load("out.npz")) == ["file", "scale/输出", "..%2Fup"]


def test_outputs_whose_names_collide_are_all_listed_and_saved(apc, folder):
    names = ["y", "y", "y_1", "y.npy", "y", "../up", "..%2Fup", "", ""]
    keys = ["y", "y_2", "y_1", "y.npy_1", "y_3", "..%2Fup_1", "..%2Fup", "", "_1"]
    g = Pir()
    total = x = g.input("x", -1, 3)
    for column, name in enumerate(names):
        total = g.op("add", total, x)
        g.op("fetch", total, name=name, col=column)
    g.save(folder / "names")
    listed = [f"{name}: float32 [2, 3]" for name in names]
    assert apc("run names -i x=x.npy")[0].splitlines() == listed
    printed = apc("run names -i x=x.npy -o out.npz")[0].splitlines()
    assert printed[:3] == [listed[0], f"{listed[1]}, saved as y_2", listed[2]]
    saved = np.load("out.npz")
    assert list(saved) == keys
    assert_same([saved[key] for key in keys], [X * (2 + n) for n in range(len(keys))])
    assert [spec["name"] for spec in json.loads(apc("inspect names --json")[0])["outputs"]] == names
    assert apc("verify names --against interpreter")[0].count("\n  y: ") == 3


def test_an_input_name_and_its_file_may_have_equals_signs(apc, folder):
    g = Pir()
    g.save(folder / "names", y=g.op("subtract", g.input("a=b", -1, 3), g.input("a", -1, 3)))
    np.save("day=1.npy", 3 * X)
    for first, second, wanted in [("x", "day=1", -2 * X), ("day=1", "x", 2 * X)]:
        assert apc(f"run names -i a=b={first}.npy -i a={second}.npy -o out.npz")[1] == 0
        assert_same([np.load("out.npz")["y"]], [wanted])
    assert apc("bench names --shape a=b=2,3 --shape a=2,3 --runs 1")[1] == 0
    assert "  a=b: float32 [rows, 3]" in apc("inspect names --dims a=b=rows,3")[0]
    assert compile("names", dims={"a=b": ["rows", 3]}).inputs[0].shape == ("rows", 3)


def test_suffixes_may_be_in_capitals(apc, folder):
    write_legacy(folder / "old", "M[1].PDMODEL", "M[1].PDIPARAMS")
    write_legacy(folder / "both", "M.PDMODEL", "M.pdiparams")
    write_pir(folder / "both", "M")
    assert apc("inspect net --dump ir --graph NET.DOT")[1] == 0
    assert apc("build net -o NET.APC")[1] == 0
    assert apc("build NET.APC -o NET.O")[0].endswith(": NET.O, NET.h, NET.weights\n")
    (folder / "ir" / "00-import.mlir").rename("NET.MLIR")
    write_pir(folder / "new", "M").rename("new/M.JSON")
    (folder / "new" / "M.pdiparams").rename("new/M.PdiParams")
    (folder / "x.npy").rename("X.NPY")
    models = "NET.MLIR NET.APC new new/M new/M.JSON new/M.PdiParams old old/M[1] old/M[1].PDMODEL"
    for model in models.split():
        assert apc(f"run {model} -i x=X.NPY -o OUT.NPZ")[1] == 0, model
        assert_same([np.load("OUT.NPZ")["y"]], [dense_layer(X)])
    assert find_graph(folder / "both").name == "M.json"
    assert apc("verify NET.MLIR")[1] == apc("verify new --against interpreter")[1] == 0


def test_paddle_judges_a_model_whose_suffixes_are_in_capitals(apc, folder):
    need_module("paddle")
    for suffix in (".json", ".pdiparams"):
        (folder / f"M{suffix.upper()}").symlink_to(DEMO / f"inference{suffix}")
    printed, status = apc("verify M.JSON --against paddle --shape image=1,3,8,8")
    assert (status, "agrees with Paddle" in printed) == (0, True)


def test_ir_may_come_from_any_editor(apc, folder):
    text = f"// 分支{BRANCH}".replace("\n", "\r\n")
    (folder / "branch.mlir").write_bytes(text.encode("utf-8-sig"))
    assert "Outputs:\n  output0: float32 [S0]\n" in apc("inspect branch.mlir")[0]


def test_an_unusable_cache_is_one_line_of_warning(folder):
    line = [*COMMAND, *"run net -i x=x.npy".split()]
    variables = os.environ | {"APC_CACHE_DIR": "x.npy"}
    done = subprocess.run(line, capture_output=True, text=True, env=variables)
    assert (done.returncode, done.stdout) == (0, "y: float32 [2, 4]\n")
    assert re.fullmatch("apc: warning: .* x.npy/models: Not a directory. Set .*\n", done.stderr)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent -i x=x.npy -o out.npz", "there is no model at absent"),
        ("run net -i x.npy -o out.npz", "expected NAME=FILE.npy, not 'x.npy'"),
        ("run net -i x=x.npy -i x=x.npy -o out.npz", "the input 'x' is given twice"),
        ("run net -i z=x.npy -o out.npz", "the model's inputs are 'x', but was given 'z'"),
        ("run net -i x=absent.npy -o out.npz", "input 'x': cannot read absent.npy: No such file"),
        ("run net -i x=y=z.npy", "input 'x=y=z.npy': there is no file y=z.npy or z.npy"),
        ("run net -i x=cut.npy -o out.npz", "input 'x': cut.npy is not a whole .npy file"),
        ("run net -i x=objects.npy -o out.npz", "input 'x': objects.npy is not a whole .npy file"),
        ("run demo -i image=x.npy -o out.npz", "input 'image' has shape (2, 3), but"),
        ("run net -i x=x.npy -o absent/out.npz", "cannot write absent/out.npz: No such file"),
        ("run net -i x=x.npy -o net", "cannot write net: Is a directory"),
        ("run net --rules typo.py", "cannot load rules from typo.py: invalid syntax"),
        ("run net --threads 0", "threads is 0"),
        ("inspect net --target z80", "the target 'z80' is not supported"),
        ("run net --precision float16", "the precision 'float16' is only for the target cuda"),
        ("run absent.apc", "cannot read absent.apc: No such file"),
        ("run net.apc --dims x=2,3", "net.apc is compiled already, so --dims cannot apply"),
        ("build net.apc --keep gelu -o n.o", "net.apc is compiled already, so --keep cannot"),
        ("build net -o net.so", "net.so must end in .apc, or in .o"),
        ("build net -o absent/net.apc", "cannot write absent/net.apc: there is no folder absent"),
        ("build net -o 3d.o", "'3d' cannot name a model in C"),
        ("build net -o taken.o", "cannot write taken.h: Is a directory"),
        ("inspect net.apc --dump ir", "an .apc file holds no IR"),
        ("inspect net --graph net.txt", "net.txt must end in .dot, .svg, .pdf, .png"),
        ("inspect net --dump x.npy", "cannot make the folder x.npy: File exists"),
        ("verify net.apc", "an .apc file holds nothing to compare with"),
        ("verify net --shape z=2,3", "'z' is not an input"),
        ("bench net", "the size of input 'x' varies; give --shape x=N,3"),
        ("bench net --shape x=2x3", "expected a shape such as x=1,3,48,320, not 'x=2x3'"),
        ("bench net --shape x=-1,3", "expected a shape such as"),
        ("bench net --shape z=2,3", "the model's inputs are 'x', but was given 'z'"),
        ("bench net --shape x=2,3 -i x=x.npy", "the input 'x' is given both a file and a shape"),
        (f"bench net --shape x={2**60},3", "there is not enough memory for input 'x'"),
        ("bench net --shape x=2,4 --trace t.json", "input 'x' has shape (2, 4), but"),
    ],
)
def test_an_error_says_why_and_writes_nothing(apc, folder, line, cause):
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-1])
    np.save("objects.npy", np.array([None]))
    (folder / "taken.h").mkdir()
    (folder / "typo.py").write_text("x = = 1")
    before = set(folder.rglob("*"))
    printed, message = apc(line)
    assert printed == ""
    assert message.startswith(f"apc: error: {cause}")
    assert set(folder.rglob("*")) == before


def test_a_write_that_fails_halfway_keeps_the_old_file_and_shows_no_traceback(folder):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    np.save("x.npy", np.ones((50_000, 3)))
    (folder / "out.npz").write_text("old")
    before = set(folder.iterdir())
    line = [*COMMAND, *"run net -i x=x.npy -o out.npz".split()]
    done = subprocess.run(line, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "apc: error: cannot write out.npz: File too large\n"
    assert (set(folder.iterdir()), (folder / "out.npz").read_text()) == (before, "old")


def test_inspect(apc):
    printed, status = apc("inspect demo")
    assert status == 0
    assert printed.startswith(
        "Inputs:\n  image: float32 [S0, 3, S1, S2]\n"
        "Outputs:\n  fetch_name_0: float32 [S0, (S2 + 3) // 4, 10]\n"
        "Conditions:\n  S1 is at least 1: for conv2d (op 34, output '%35')\n"
    )
    assert "\n  1 attention\n" in printed


def test_inspect_as_json(apc):
    described = json.loads(apc("inspect net --json --dims x=rows,3 --target aarch64")[0])
    assert described["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["rows", 3]}]
    assert described["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["rows", 4]}]
    assert described["op_counts"] == {"matmul": 1, "add": 1}
    assert described["kernel_counts"] == {"matmul": 1}
    assert [len(launch["ops"]) for launch in described["launches"]] == [2]
    assert described["target"] == {"name": "aarch64", "features": []}


def test_a_built_file_serves_every_command(apc):
    assert apc("build net -o net.apc --target cpu")[0].endswith(": net.apc\n")
    assert apc("run net.apc -i x=x.npy -o out.npz") == ("y: float32 [2, 4]\n", 0)
    assert_same([np.load("out.npz")["y"]], [dense_layer(X)])
    assert apc("inspect net.apc") == apc("inspect net")
    assert "matmul#" in apc("bench net.apc -i x=x.npy --runs 1 --profile")[0]
    assert apc("build net.apc -o net.o")[0].endswith(": net.o, net.h, net.weights\n")


def test_a_file_for_another_processor_can_be_inspected_but_not_run(apc):
    other = "x86-64" if os.uname().machine == "aarch64" else "aarch64"
    assert apc(f"build net -o net.apc --target {other}") == (f"Built for {other}: net.apc\n", 0)
    assert f"Target:\n  {other}: " in apc("inspect net.apc")[0]
    assert other in apc("run net.apc -i x=x.npy")[1]


@pytest.mark.slow
def test_the_ir_after_each_pass_is_the_same_model(apc, folder):
    assert apc("inspect net --dump ir") == apc("inspect net")
    files = sorted((folder / "ir").iterdir())
    assert [files[0].name, files[1].name] == ["00-import.mlir", "01-ap-infer-shapes.mlir"]
    assert files[-1].name.endswith("-ap-lower-to-llvm.mlir")
    for file in files:
        assert_same(compile(file).run({"x": X}), [dense_layer(X)])


def drawn(path):
    """The lines of text in each box of an SVG file, and the arrows between the boxes' titles."""
    groups = ElementTree.parse(path).findall(".//{*}g[@class]")
    texts = {g.findtext("{*}title"): [t.text for t in g.findall("{*}text")] for g in groups}
    ends = [name.split("->") for name in texts if "->" in name]
    boxes = [texts[g.findtext("{*}title")] for g in groups if g.get("class") == "node"]
    return boxes, {(texts[source][0], texts[user][0]) for source, user in ends}


def test_the_drawing_has_a_box_for_each_fusion(apc):
    need_program("dot")
    assert apc("inspect net --graph net.svg --dims x=rows,3")[1] == 0
    boxes, arrows = drawn("net.svg")
    assert boxes == [["x", "[rows, 3]"], ["matmul_0", "matmul, add", "[rows, 4]"], ["y"]]
    assert arrows == {("x", "matmul_0"), ("matmul_0", "y")}


def test_the_drawing_of_a_network_names_every_kernel_and_explains_its_sizes(apc):
    need_program("dot")
    launches = json.loads(apc("inspect demo --json --graph demo.svg")[0])["launches"]
    *boxes, _, legend = drawn("demo.svg")[0][1:]
    kernels = [kernel for box in boxes for kernel in box[0].split(" + ")]
    assert sorted(kernels) == sorted(launch["kernel"] for launch in launches)
    assert legend[:2] == ["Sizes", "#1 = (S1 + 1) // 2"]


def test_inspect_shows_a_branch_and_the_size_that_it_decides(apc, folder):
    need_program("dot")
    (folder / "branch.mlir").write_text(BRANCH)
    printed, _ = apc("inspect branch.mlir --graph branch.svg")
    assert "Outputs:\n  output0: float32 [S0]\n  S0 depends on the data\nConditions:" in printed
    boxes, arrows = drawn("branch.svg")
    then, otherwise = (box[0] for size in ("[2]", "[3]") for box in boxes if box[2:] == [size])
    assert arrows == {
        ("input0", "ap.if"),
        ("input1", then),
        ("input2", otherwise),
        *((source, "end of ap.if") for source in ("ap.if", then, otherwise)),
        ("end of ap.if", "output0"),
    }


def test_a_drawing_without_graphviz_is_a_dot_file(apc, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    assert "takes Graphviz's dot" in apc("inspect net --graph net.svg")[1]
    assert apc("inspect net --graph net.dot")[1] == 0
    assert (folder / "net.dot").read_text().startswith("digraph")


def test_names_stay_text_in_a_drawing_and_on_a_terminal(apc, folder):
    need_program("dot")
    g, name, shown = Pir(), '<b>"图"&amp;\\N]>\x1b[2J\n', '<b>"图"&amp;\\N]>\\x1b[2J\\n'
    g.save(folder / "names", **{name: g.op("relu", g.input(name + "x", -1, 3))})
    assert f"\n  {shown}: float32 [S0, 3]\n" in apc("inspect names --graph names.svg")[0]
    assert drawn("names.svg")[1] == {(shown + "x", "loop_0"), ("loop_0", shown)}
    assert "\x1b" not in apc("run names")[1]


def test_verify_gives_its_verdict_as_the_exit_status(apc, folder):
    (folder / "wrong.py").write_text(WRONG_RULE)
    printed, status = apc("verify net --against interpreter --shape x=5,3")
    assert (status, "x [5, 3]" in printed) == (0, True)
    printed, status = apc("verify net --against interpreter -i x=x.npy --rules wrong.py")
    assert (status, "The first op that diverges is add" in printed) == (1, True)


def test_bench_gives_ordered_percentiles(apc, folder):
    g = Pir()
    g.save(folder / "static", y=g.op("relu", g.input("x", 2, 3)))
    for arguments in ("net --shape x=5,3", "net -i x=x.npy", "static"):
        printed, status = apc(f"bench {arguments} --runs 7 --threads 1")
        title, figures = printed.splitlines()
        assert (status, title) == (0, "Latency in ms (runs: 7, threads: 1)")
        assert figures.split()[::2] == ["min", "p50", "p90", "p99", "max"]
        times = list(map(float, figures.split()[1::2]))
        assert times == sorted(times)


def test_a_profile_and_its_trace_list_the_same_kernels(apc, folder):
    printed, status = apc("bench demo --shape image=1,3,32,64 --runs 2 --profile --trace t.json")
    header, *rows = printed.partition("\n\n")[0].splitlines()
    events = json.loads((folder / "t.json").read_text())["traceEvents"]
    assert (status, header.split()[:5]) == (0, ["ms", "share", "GFLOP/s", "GB/s", "kernel"])
    assert [row.split()[4] for row in rows] == [event["name"] for event in events]
    assert any("conv2d#34 batch_norm_#35" in row for row in rows)
    assert events[1]["ts"] == events[0]["dur"]


def test_rates_count_the_arithmetic_and_the_memory(monkeypatch):
    model = compile("net")
    [launch] = model.interface.launches
    monkeypatch.setattr(model, "profile", lambda feed: [(launch, 1e-9)])
    [kernel] = bench.profile(model, {"x": np.ones((10, 3))}, runs=1)
    assert kernel.gflops == 2 * 10 * 3 * 4
    assert kernel.gbytes == 4 * (10 * 3 + 3 * 4 + 4 + 10 * 4)


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "APC_CACHE_DIR": "cache"}
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # EIO is its end
            while chunk := terminal.read(4096):
                shown += chunk
    return shown.decode()


def test_progress_shows_on_a_terminal_only_while_compiling():
    show_cursor, erase_line = "\x1b[?25h", "\x1b[2K"
    result = "y: float32 [2, 4]\r\n"
    first = on_a_terminal("run", "net", "-i", "x=x.npy")
    assert "Compiling: import" in first
    assert re.search(f"{re.escape(show_cursor)}.*{re.escape(erase_line + result)}$", first, re.S)
    assert on_a_terminal("run", "net", "-i", "x=x.npy") == result
