"""Checks GPU kernels in the simulator against the interpreter, and assembles them."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from xdsl.context import Context
from xdsl.utils.exceptions import InterpretationError

import apc
from ap_dialects.interpreter import interpret
from ap_dialects.tensors import widened
from ap_passes.lower.gpu_to_llvm import GpuToLlvmPass
from ap_passes.pipelines import GpuPipeline
from apc.backend.ptx import emit_ptx
from gpu.simulator import simulate
from graphs import assert_close
from support import need

ARCHITECTURES = "sm_80", "sm_90a"


def scheduled(module, **options):
    GpuPipeline(**options).apply(Context(), module := module.clone())
    return module


def check(g, outputs, *cases, precision="float32", tolerance=2e-5, counts=None):
    """Each case gives a value to each symbol. Returns the scheduled module, and the kernels that
    each case ran."""
    module = g.module(outputs)
    kernels, ran = scheduled(module, precision=precision), []
    kernels.verify()
    for sizes in cases or [()]:
        feed = g.feed(sizes)
        ran.append(names := [])
        try:
            expected = interpret(module, feed)
        except InterpretationError:
            with pytest.raises(apc.InputError):
                simulate(kernels, feed)
            continue
        for result, wanted in zip(simulate(kernels, feed, names, counts), expected, strict=True):
            assert result.dtype == wanted.dtype
            assert_close(widened(result), widened(wanted), tolerance, f"sizes {sizes}")
    return kernels, ran


def kinds(names):
    return [name.rpartition("_")[0] for name in names]


def ptx_of(kernels):
    GpuToLlvmPass().apply(Context(), kernels := kernels.clone())
    return emit_ptx(kernels)


def _ptxas():
    """From the toolkit, or from NVIDIA's wheel nvidia-cuda-nvcc."""
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else ()
    found = (path for folder in folders for path in Path(folder).glob("*/bin/ptxas"))
    return need(next(found, None) or shutil.which("ptxas"), "the program ptxas")


def assemble(ptx, architecture):
    """For each kernel, its registers and its bytes of local memory, where spills go."""
    command = [_ptxas(), "--verbose", "--gpu-name", architecture, "--output-file", "/dev/null", "-"]
    done = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pattern = r"entry function '(\w+)'.*?(\d+) bytes stack frame.*?Used (\d+) registers"
    found = re.findall(pattern, done.stderr, re.DOTALL)
    assert len(found) == ptx.count(".entry")
    return {name: (int(registers), int(local)) for name, local, registers in found}


def assert_assembles(kernels, architectures=ARCHITECTURES[-1:]):
    """With nothing in local memory."""
    ptx = ptx_of(kernels)
    for architecture in architectures:
        used = assemble(ptx, architecture)
        assert not any(local for _, local in used.values()), used
    return ptx
