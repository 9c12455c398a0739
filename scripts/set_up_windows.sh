#!/usr/bin/env bash
# Puts Windows' Python and this project's dependencies in a folder, to run under wine:
#
#   scripts/set_up_windows.sh /tmp/windows
#   APC_WINDOWS_DIR=/tmp/windows pytest tests/apc/test_under_wine.py
#
# It needs wine, micromamba, and a python3 of 3.11 or later with pip.
set -euo pipefail
folder=$(realpath --canonicalize-missing "${1:?name a folder}")
cd "$(dirname "$0")/.."

micromamba create --yes --quiet --prefix "$folder/python" --platform win-64 \
  --override-channels --channel conda-forge python=3.12

python3 - >"$folder/requirements.txt" <<'PYTHON'
import pathlib, tomllib
project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
print(*project["dependencies"], sep="\n")
print("numpy==2.1.3")  # it is known to work under wine 8
print("colorama")  # click needs it on Windows, but pip reads its markers as for Linux
PYTHON
python3 -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
  --target "$folder/python/Lib/site-packages" --platform win_amd64 --python-version 3.12 \
  --only-binary :all: --requirement "$folder/requirements.txt"

# Without .NET and the browser, wine offers no download of them.
WINEPREFIX=$folder/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= wineboot --init
