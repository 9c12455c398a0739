import atexit
import os
import runpy
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import lit.formats

config = globals()["config"]
here = Path(__file__).parent
scratch = Path(tempfile.gettempdir()) / f"ap-dialects-lit-{os.geteuid()}"

private = tempfile.mkdtemp()
atexit.register(shutil.rmtree, private)
server = str(here / "fork_server.py")
address = f"{private}/xdsl"
runpy.run_path(server)["start"](address)

config.name = "ap-dialects"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(here)
config.test_exec_root = str(scratch)
config.environment |= {name: value for name, value in os.environ.items() if name[:6] == "PYTHON"}
config.environment["APC_CACHE_DIR"] = str(scratch / "cache")
config.substitutions += [
    ("ROUND_TRIP", "xdsl-opt %s | xdsl-opt --print-op-generic | xdsl-opt | filecheck %s"),
    ("EACH_CASE", "xdsl-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics"),
    ("xdsl-opt", shlex.join([sys.executable, "-I", "-S", server, address])),
    ("%demo", str(here.parent.parent / "examples" / "demo_model" / "inference.json")),
]
if shutil.which("mlir-translate-22"):
    config.available_features.add("mlir")
