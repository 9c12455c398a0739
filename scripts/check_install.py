"""Installs the last commit as a user would, from a wheel and from a git URL, and tries each.
Then it runs the model that was built, with NumPy as the only dependency.

    python scripts/check_install.py python3.11 python3.14

Each install goes into a new environment, and runs away from the repository with an empty cache.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

TRIAL = """
pip check
apc --version
python examples/demo.py
apc build examples/demo_model -o demo.apc
apc bench demo.apc --shape image=1,3,32,100 --runs 3
apc inspect examples/demo_model --graph demo.dot
xdsl-opt examples/demo_model/inference.json -p ap-infer-shapes,ap-decompose | grep -c ap.conv
apc build demo.apc -o model.o
cc -I. examples/c/run.c model.o -lm -pthread -o run
head -c 768 /dev/zero > image.bin
./run model.weights image.bin 1,3,8,8
"""
SERVE = """
import apc, numpy
apc.load("demo.apc").run({"image": numpy.zeros((1, 3, 32, 100), "float32")})
"""


def run(*command: str | Path, folder: Path) -> None:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["PATH"] = f"{folder / 'venv' / 'bin'}{os.pathsep}{variables['PATH']}"
    variables["APC_CACHE_DIR"] = str(folder / "cache")
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}")


def check(python: str, source: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "examples", folder / "examples")
        run(python, "-m", "venv", "venv", folder=folder)
        run("pip", "install", source, folder=folder)
        run("bash", "-exo", "pipefail", "-c", TRIAL, folder=folder)
        full = megabytes(folder / "venv")
        run(python, "-m", "venv", "--clear", "venv", folder=folder)
        run("pip", "install", "--no-deps", "numpy", source, folder=folder)
        run("python", "-c", SERVE, folder=folder)
        least = megabytes(folder / "venv")
        print(f"{python}, {source}: works in {full:.0f} MB, serves in {least:.0f} MB", flush=True)


def megabytes(folder: Path) -> float:
    return sum(file.lstat().st_size for file in folder.rglob("*")) / 1e6


def main() -> None:
    head = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    url = f"git+{ROOT.as_uri()}@{head}"
    with tempfile.TemporaryDirectory() as name:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", url, folder=Path(name))
        [wheel] = Path(name).glob("*.whl")
        for python in sys.argv[1:] or [sys.executable]:
            for source in (str(wheel), url):
                check(python, source)


if __name__ == "__main__":
    main()
