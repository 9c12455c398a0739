"""Graphviz's text as a file, through `dot` if the file is a picture."""

import shutil
import subprocess
from pathlib import Path

from apc.array_files import output_file
from apc.runtime.errors import Error, UnsupportedError

_PICTURES = (".svg", ".pdf", ".png")


def check_drawable(path: Path) -> None:
    if path.suffix.lower() not in (".dot", *_PICTURES):
        raise UnsupportedError(f"{path} must end in .dot, {', '.join(_PICTURES)}")
    if path.suffix.lower() in _PICTURES and not shutil.which("dot"):
        raise Error(f"drawing {path} takes Graphviz's dot; install it, or ask for a .dot file")


def save_drawing(text: str, path: Path) -> None:
    content = text.encode()
    if path.suffix.lower() in _PICTURES:
        done = subprocess.run(
            ["dot", f"-T{path.suffix[1:].lower()}"], input=content, capture_output=True
        )
        if done.returncode:
            raise Error(f"dot failed: {done.stderr.decode(errors='replace').strip()}")
        content = done.stdout
    with output_file(path) as file:
        file.write(content)
