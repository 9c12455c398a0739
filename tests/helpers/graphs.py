"""Graphs of primitives written in Python, and the check of their code against the interpreter."""

import ctypes
import math
import mmap
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.utils.exceptions import InterpretationError

import apc
from ap_dialects import ap
from ap_dialects.expr import ceil_div, expr, product
from ap_dialects.expr.evaluation import evaluate
from ap_dialects.interpreter import interpret
from ap_dialects.program import make_main
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import named_location
from ap_dialects.target import CPUS
from ap_dialects.tensors import tensor_type
from ap_passes.decompose import Tensor, Tracer
from ap_passes.decompose.rules.normalisation import softmax
from ap_passes.tracing.contents import Contents
from apc.backend.targets import resolve, runs_here
from apc.driver.compiler import build
from apc.runtime import memory, native

HOST = resolve("cpu")
EVERY_SCHEDULE = [
    processor if runs_here(processor) else replace(HOST, name=processor.name)
    for processor in CPUS.values()
    if processor.name != "x86-64-v2"  # it has the schedules of x86-64
]
"""Each processor's tiles and vector widths, in this machine's instructions where need be."""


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

    def matmul(self, x, y):
        return self.tracer.emit(ap.MatmulOp(x.value, y.value))

    def softmax(self, x, axes):
        if len(axes) == 1:
            return softmax(x, axis=axes[0])
        powers = (x - x.reduce("max", axes)).apply(ap.ExpOp)
        return powers * (1 / powers.reduce("add", axes))

    def conv(self, x, outputs, size, stride=1, dilation=1, groups=1):
        """Channels last, padded so that a stride of 1 keeps the size."""
        slides = [ap.Slide(size, stride, dilation, expr(size // 2 * dilation))] * (x.rank - 2)
        shape = [*[size] * (x.rank - 2), x.shape[-1] // groups, outputs]
        filter = self.weight(*shape, fan_in=int(product(shape[:-1])))
        sizes = tuple(ceil_div(length, stride) for length in x.shape[1:-1])
        return self.tracer.emit(ap.ConvOp(x.value, filter.value, slides, sizes, groups))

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

    def check(self, outputs, *cases, processor=HOST, tolerance=2e-5):
        """Each case gives a value to each symbol. Returns the compiled model."""
        module = self.module(outputs)
        model = compile_module(module.clone(), processor)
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
                    assert_close(result, wanted, tolerance, f"sizes {sizes}")
        return model


def assert_close(result, wanted, tolerance, case=""):
    """Each element, to within a share of the largest."""
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind == "f":
        limit = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=limit, err_msg=case)
    else:
        np.testing.assert_array_equal(result, wanted, err_msg=case)


def compile_module(module, processor=HOST):
    return apc.Model(build(module, [processor]), threads=2)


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

    def output(recycler, shape):
        array = guarded(shape, recycler.dtype, at_end)
        return array, array.ctypes.data

    def arena(size):
        return guarded([size // 64 * 64], np.uint8, at_end)

    model._runner._idle.clear()
    with (
        mock.patch.object(memory.Recycler, "empty", output),
        mock.patch.object(native, "aligned", arena),
    ):
        return model.run(inputs)
