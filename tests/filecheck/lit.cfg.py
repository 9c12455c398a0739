import os
import shutil
import tempfile
from pathlib import Path

import lit.formats

config = globals()["config"]
here = Path(__file__).parent
scratch = Path(tempfile.gettempdir()) / f"ap-dialects-lit-{os.geteuid()}"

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
    ("%demo", str(here.parent.parent / "examples" / "demo_model" / "inference.json")),
]
if shutil.which("mlir-translate-22"):
    config.available_features.add("mlir")
