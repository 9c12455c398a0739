"""Builds and runs C programs around exported models."""

import json
import subprocess

import numpy as np

from apc.backend import c_export
from support import ROOT, need_program

STRICT = "-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -pedantic -Werror".split()
LIBRARIES = ["-lm", "-pthread"]


def call(*command, folder):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def compile_c(compiler, *arguments, folder):
    done = call(need_program(compiler), *STRICT, "-I.", *arguments, *LIBRARIES, folder=folder)
    assert done.returncode == 0, done.stderr


class Example:
    """examples/c/run.c, linked with a model. One for another architecture runs under qemu-user."""

    def __init__(self, artifact, folder):
        self.folder, self.outputs = folder, artifact.preferred.signature.public_outputs
        c_export.export(artifact, folder / "model.o", "model")
        architecture, arguments = artifact.processor.architecture, ["-o", "run", "model.o"]
        if not artifact.processor.obstacle():
            compiler, self.emulator = "cc", []
        else:
            compiler = f"{architecture}-linux-gnu-gcc"
            self.emulator = [need_program(f"qemu-{architecture}")]
            arguments.append("-static")
        compile_c(compiler, "-std=c11", ROOT / "examples/c/run.c", *arguments, folder=folder)

    def call(self, inputs, under=()):
        arguments = []
        for number, array in enumerate(inputs):
            array.tofile(self.folder / f"input{number}.bin")
            arguments += [f"input{number}.bin", ",".join(map(str, array.shape))]
        command = [*(under or self.emulator), "./run", "model.weights", *arguments]
        return call(*command, folder=self.folder)

    def run(self, inputs, under=()):
        done = self.call(inputs, under)
        assert done.returncode == 0, done.stderr
        results = []
        for spec, line in zip(self.outputs, done.stdout.splitlines(), strict=True):
            file, shape = line[: line.index("]") + 1].split(" ", 1)
            results.append(np.fromfile(self.folder / file, spec.dtype).reshape(json.loads(shape)))
        return results
