"""Files in version 1 of the `.apc` format, which every release must open."""

import platform
from pathlib import Path

VERSION_1 = Path(__file__).parent
NATIVE, FOREIGN = ("x86-64", "aarch64")[:: 1 if platform.machine() == "x86_64" else -1]
