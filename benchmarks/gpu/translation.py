"""A convolutional network as PyTorch calls, one for each Paddle op, at one set of sizes."""

import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import fx
from xdsl.context import Context
from xdsl.ir import SSAValue

from ap_dialects.pd_op import ParameterOp
from ap_dialects.program import input_names, main_of, return_of
from ap_dialects.tensors import dtype_of, shape_of
from ap_dialects.weights import read_contents
from ap_passes.shapes.inference import InferShapesPass
from apc.modules import load_module

_PLAIN = {
    "add": operator.add,
    "multiply": operator.mul,
    "relu": F.relu,
    "hardswish": F.hardswish,
    "sigmoid": torch.sigmoid,
    "swish": F.silu,
}


def _shape(value: SSAValue) -> tuple[int, ...]:
    return tuple(map(int, shape_of(value)))


class _Translator:
    """It works back from the outputs, and sizes are known, so no arithmetic on shapes is left."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.graph = fx.Graph()
        self.root = torch.nn.Module()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.values: dict[SSAValue, Any] = {}

    def get(self, value: Any) -> Any:
        if not isinstance(value, SSAValue):
            return value and [self.get(item) for item in value]
        if value not in self.values:
            op = value.owner
            results = self.parameter(op) if isinstance(op, ParameterOp) else self.translate(op)
            several = len(op.results) > 1
            for number, result in enumerate(op.results):
                self.values[result] = results[number] if several else results
        return self.values[value]

    def parameter(self, op: ParameterOp) -> fx.Proxy:
        array = read_contents(op.value, _shape(op.result), dtype_of(op.result))
        name = f"weight{len(self.root._buffers)}"
        self.root.register_buffer(name, torch.tensor(array, device=self.device))
        return fx.Proxy(self.graph.get_attr(name), self.tracer)

    def translate(self, op: Any) -> Any:
        name = op.name.removeprefix("pd_op.")
        settings = op.settings
        if name in ("full", "full_int_array"):
            return settings["value"]
        x = self.get(op.arguments[0])
        shape = _shape(op.results[0])
        if name in ("reshape", "flatten", "squeeze", "unsqueeze"):
            return x.reshape(shape)
        rest = [self.get(argument) for argument in op.arguments[1:]]
        match name:
            case "conv2d" | "depthwise_conv2d":
                window = settings["strides"], settings["paddings"], settings["dilations"]
                return F.conv2d(x, rest[0], None, *window, settings["groups"])
            case "conv2d_transpose":
                return F.conv_transpose2d(
                    x, rest[0], None, settings["strides"], settings["paddings"]
                )
            case "batch_norm":
                return F.batch_norm(x, *rest, eps=settings["epsilon"])
            case "layer_norm":
                return F.layer_norm(
                    x, shape[settings["begin_norm_axis"] :], *rest, settings["epsilon"]
                )
            case "pool2d" if settings["adaptive"]:
                return F.adaptive_avg_pool2d(x, shape[2:])
            case "pool2d":
                pool = F.max_pool2d if settings["pooling_type"] == "max" else F.avg_pool2d
                return pool(x, rest[0], settings["strides"], settings["paddings"])
            case "hardsigmoid":  # PyTorch's has a slope of 1/6
                slope = settings["slope"]
                return F.hardsigmoid(x if abs(slope - 1 / 6) < 1e-6 else x * (6 * slope))
            case "nearest_interp":
                return F.interpolate(x, shape[2:])
            case "matmul":
                return torch.matmul(x, rest[0].mT if settings["transpose_y"] else rest[0])
            case "linear_v2":
                return F.linear(x, rest[0].mT, rest[1])
            case "softmax":
                return F.softmax(x, settings["axis"])
            case "scale":
                return x * rest[0] + settings["bias"] if settings["bias"] else x * rest[0]
            case "dropout":
                return x if settings["mode"] == "upscale_in_train" else x * (1 - rest[1])
            case "assign":
                return x
            case "transpose":
                return x.permute(settings["perm"])
            case "concat":
                return torch.cat(x, int(np.ravel(rest[0])[0]))
            case "split" | "split_with_num":
                axis = int(np.ravel(rest[-1])[0])
                return x.split([_shape(result)[axis] for result in op.results], axis)
            case "slice":
                index = [slice(None)] * len(_shape(op.arguments[0]))
                for axis, start, end in zip(settings["axes"], *rest, strict=True):
                    index[axis] = start if axis in settings["decrease_axis"] else slice(start, end)
                return x[tuple(index)]
            case _:
                return _PLAIN[name](x, *rest)


def translate(folder: Path, shapes: Mapping[str, tuple[int, ...]], device: str) -> fx.GraphModule:
    """Only what these networks use is covered. The race checks the answer."""
    module = load_module(folder)
    dims = (f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items())
    InferShapesPass(tuple(dims)).apply(Context(), module)
    main = main_of(module)
    translator = _Translator(device)
    graph = translator.graph
    for name, value in zip(input_names(main), main.args, strict=True):
        translator.values[value] = fx.Proxy(graph.placeholder(name), translator.tracer)
    graph.output([translator.get(value).node for value in return_of(main).operands])
    return fx.GraphModule(translator.root, graph)
