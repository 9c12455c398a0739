"""Graphs of primitives written in Python, and the check that compiled code equals the interpreter."""

import ctypes
import math
import mmap
from unittest import mock

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.utils.exceptions import InterpretationError

import apc
from ap_dialects.interpreter import evaluate, interpret
from ap_dialects.program import make_main, named_location
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import tensor_type
from ap_passes.decompose import Tensor, Tracer
from ap_passes.decompose.contents import Contents
from apc.compiler import build
from apc.runtime import memory, native
from apc.runtime.processor import resolve


class Graph:
    def __init__(self, seed=0):
        self.block, self.shapes, self.inputs = Block(), ShapeManager(), []
        self.tracer = Tracer(self.shapes, Contents(), named_location("test"), self.block.add_op)
        self.rng = np.random.default_rng(seed)

    def size(self):
        return self.shapes.fresh()

    def input(self, *shape, dtype="float32"):
        argument = self.block.insert_arg(tensor_type(shape, dtype), len(self.block.args))
        self.inputs.append(Tensor(self.tracer, argument))
        return self.inputs[-1]

    def weight(self, *shape, fan_in=1):
        values = self.rng.standard_normal([int(size) for size in shape]) / math.sqrt(max(fan_in, 1))
        return self.tracer.constant(np.asarray(values, np.float32))

    def integers(self, *values):
        return self.tracer.constant(np.array(values, np.int64))

    def module(self, outputs):
        self.block.add_op(ReturnOp(*(output.value for output in outputs)))
        names = [f"x{i}" for i in range(len(self.inputs))], [f"y{i}" for i in range(len(outputs))]
        module = ModuleOp([make_main(self.block, *names)])
        self.shapes.save(module)
        return module

    def feed(self, sizes):
        """Small multiples of 1/4, which compare and convert exactly."""
        symbols = dict(zip(self.shapes.minimum, sizes, strict=True))
        shapes = [[int(evaluate(size, symbols)) for size in x.shape] for x in self.inputs]
        return [
            np.asarray(self.rng.integers(-8, 9, shape) / (4 if x.dtype.kind == "f" else 1))
            .astype("int8" if x.dtype.kind == "u" else x.dtype)
            .astype(x.dtype)
            for x, shape in zip(self.inputs, shapes, strict=True)
        ]

    def check(self, outputs, *cases, target="cpu", tolerance=2e-5):
        """Each case gives a value to each symbol. Returns the compiled model."""
        module = self.module(outputs)
        model = compile_module(module.clone(), target)
        for sizes in cases or [()]:
            feed = self.feed(sizes)
            try:
                expected = interpret(module, feed)
            except InterpretationError:
                with pytest.raises(apc.InputError):
                    run_guarded(model, feed)
                continue
            for at_end in (False, True):
                for result, wanted in zip(run_guarded(model, feed, at_end), expected, strict=True):
                    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
                    scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
                    limit = tolerance * scale if wanted.dtype.kind == "f" else 0
                    np.testing.assert_allclose(
                        result, wanted, rtol=0, atol=limit, err_msg=str(sizes)
                    )
        return model


def compile_module(module, target="cpu"):
    return apc.Model(build(module, resolve(target)), threads=2)


def guarded(shape, dtype, at_end):
    """An array with a page that faults right after it, or right before. It starts as NaNs."""
    size, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    whole[:] = 255
    for guard in (0, page + room):
        start = ctypes.c_void_p(whole.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(page), 0) == 0
    return whole[page + (room - size) * at_end :][:size].view(dtype).reshape(shape)


def run_guarded(model, feed, at_end=True):
    """Run with the inputs, the outputs and the arena each against a page that faults."""
    inputs = {}
    for spec, array in zip(model.inputs, feed, strict=True):
        inputs[spec.name] = guarded(array.shape, array.dtype, at_end)
        inputs[spec.name][...] = array

    def arena(size):
        return guarded([size // 64 * 64], np.uint8, at_end)

    model._idle.clear()
    with (
        mock.patch.object(memory.Recycler, "empty", lambda r, s: guarded(s, r._dtype, at_end)),
        mock.patch.object(native, "aligned", arena),
    ):
        return model.run(inputs)
