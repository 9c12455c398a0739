"""Runs the examples on a page of the documentation, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from support import ROOT, need_model, need_module, need_program

_SHOWN_ONLY = {"", "c", "json", "mlir", "text", "toml"}
_NOT_RUN = {"fragment", "slow"} | (set() if shutil.which("nvidia-smi") else {"gpu"})
_PROGRAMS = r"(?:^|\| )(cc|dot|mlir-[\w-]+|qemu-\w+|aarch64-[\w-]+) "


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    mark: str
    text: str


def blocks_of(page):
    fences = [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]
    return [
        Block(f"{page.name}:{fence.map[0] + 1}", *fence.info.partition(" ")[::2], fence.content)
        for fence in fences
    ]


class Reader:
    """Works in a folder that has `examples/`. What pip installs goes there too, in `site/`."""

    def __init__(self, folder):
        self.folder, self.names = folder, {"__name__": "__main__"}
        shutil.copytree(ROOT / "examples", folder / "examples")
        paths = [str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.variables = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(paths),
            "PIP_TARGET": paths[0],
            "PIP_NO_DEPS": "1",
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip stores this under the positive name
        }

    def follow(self, page):
        """Gives the number of blocks that were run."""
        return sum(map(self._follow, blocks_of(page)))

    def shell(self, commands, place=""):
        line = ["bash", "-e", "-o", "pipefail", "-c", commands]
        done = subprocess.run(
            line, cwd=self.folder, env=self.variables, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, f"{place}\n{commands}\n{done.stderr}"
        return done.stdout

    def _follow(self, block):
        if block.mark.startswith("file="):
            (self.folder / block.mark.removeprefix("file=")).write_text(block.text)
            return False
        assert block.mark in ("", "fragment", "gpu", "slow"), f"{block.place}: an unknown mark"
        code = compile(block.text, block.place, "exec") if block.language == "python" else None
        if block.mark in _NOT_RUN or block.language in _SHOWN_ONLY:
            return False
        self._provide(block.text)
        if code:
            with chdir(self.folder):
                exec(code, self.names)
        elif block.language == "sh":
            self.shell(block.text, block.place)
        else:
            assert block.language == "console", f"{block.place}: an unknown language"
            for step in re.split(r"(?m)^\$ ", block.text)[1:]:
                self._converse(block.place, *step.splitlines())
        return True

    def _converse(self, place, command, *shown):
        printed = self.shell(command, place).splitlines()
        remaining = iter(printed)
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            found = any(re.match(pattern, given) for given in remaining)
            assert found, f"{place}: `{command}` does not print `{line}`, but {printed[:80]}"

    def _provide(self, text):
        """What the reader is assumed to have."""
        for program in re.findall(_PROGRAMS, text.replace("$ ", ""), re.MULTILINE):
            need_program(program)
        for module in re.findall(r"^(?:import|from) (paddle|PIL)\b", text, re.MULTILINE):
            need_module(module)
        for name in re.findall(r"\bocr_(?:rec|models)\b", text):
            if not (link := self.folder / name).exists():
                model = need_model("ocr_rec")
                link.symlink_to(model if name == "ocr_rec" else model.parent)
