"""The host program that a version-1 interface describes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects import gpu
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue

from ap_dialects import host
from ap_dialects.ap.base import int_attr, ints_attr
from ap_dialects.expr.parsing import parse_size
from ap_dialects.host.attributes import texts_attr
from ap_dialects.index import INDEX
from ap_dialects.program import MAIN
from ap_dialects.support.text import text_attr
from ap_dialects.target import Target
from ap_dialects.tensors import INT32, INT64
from ap_passes.host.buffers import BYTE
from ap_passes.host.builder import HostBuilder
from ap_passes.host.signature import declare_weight
from ap_passes.kernel.builder import memory_type

_BUFFER = memory_type(BYTE)
"""Version 1 does not say what a kernel's buffers hold."""


def host_module(fields: Any, target: Target) -> ModuleOp:
    """A GPU's is the whole program. A CPU's old code still does the launching and the sizing of
    late outputs, so there those ops only serve to describe it."""
    return ModuleOp([_Program(fields, target).write()], {host.TARGET: StringAttr(target.name)})


def _sizes(*texts: str) -> host.SizesAttr:
    return host.SizesAttr.of(*map(parse_size, texts))


class _Program:
    def __init__(self, fields: Any, target: Target) -> None:
        self._fields = fields
        self._k = HostBuilder(target, fields["symbols"])
        self._blocks: dict[str, SSAValue] = {}
        """By their names in version 1."""

    def write(self) -> Operation:
        self._declare_symbols()
        self._declare_conditions()
        self._declare_memory()
        self._declare_inputs()
        self._declare_outputs()
        for message in self._fields["failures"]:
            types = INDEX, memory_type(INT64)
            self._k.declare(host.FailureOp, (), types, text=texts_attr([message]))
        for entry in self._fields["launches"]:
            self._launch(entry)
        return self._k.finish(MAIN)

    def _declare_symbols(self) -> None:
        names = self._fields["names"]
        definitions = self._fields["definitions"]
        undefined = [name for name in self._fields["symbols"] if name not in definitions]
        for name in (*undefined, *definitions):
            properties: dict[str, Attribute] = {"symbol": StringAttr(name)}
            if name in names:
                properties["label"] = text_attr(names[name])
            if name in definitions:
                properties["definition"] = _sizes(definitions[name])
            self._k.declare(host.SymbolOp, (), (), **properties)

    def _declare_conditions(self) -> None:
        for entry in self._fields["conditions"]:
            self._k.declare(
                host.RequireOp,
                sizes=_sizes(entry["left"], entry["right"]),
                relation=StringAttr(entry["relation"]),
                origin=text_attr(entry["origin"]),
            )

    def _declare_memory(self) -> None:
        k = self._k
        arena_bytes = _sizes(self._fields["arena_bytes"])
        self._blocks["constants"] = self._declare_weight()
        [self._blocks["arena"]] = k.declare(host.ArenaOp, (), [_BUFFER], sizes=arena_bytes)
        [self._blocks["status"]] = k.declare(host.StatusOp, (), [_BUFFER])

    def _declare_weight(self) -> SSAValue:
        """Only its number matters, since its data stays in the file's block."""
        return declare_weight(self._k, np.empty(0, BYTE))

    def _declare_inputs(self) -> None:
        inputs = self._fields["inputs"]
        state = self._fields.get("state", ())
        initial_shapes = {n: e["shape"] for n, e in enumerate(state, len(inputs) - len(state))}
        for number, entry in enumerate(inputs):
            properties = _tensor_properties(entry, number)
            initial: list[SSAValue] = []
            if number in initial_shapes:
                initial.append(self._declare_weight())
                properties["initial_shape"] = ints_attr(initial_shapes[number])
            [buffer] = self._k.declare(host.InputOp, initial, [_BUFFER], **properties)
            self._blocks[f"input{number}"] = buffer

    def _declare_outputs(self) -> None:
        k = self._k
        for number, entry in enumerate(self._fields["outputs"]):
            properties = _tensor_properties(entry, number)
            properties["squeezed"] = ints_attr(entry.get("squeezed", ()))
            if entry.get("is_late"):
                unknown = [k.index(0) for _ in entry["shape"]]
                k.step(host.LateOutputOp, [self._blocks["arena"], *unknown], (), **properties)
            else:
                [buffer] = k.declare(host.OutputOp, (), [_BUFFER], **properties)
                self._blocks[f"output{number}"] = buffer

    def _launch(self, entry: Any) -> None:
        k = self._k
        kernel = SymbolRefAttr(entry["kernel"])
        if k.target.is_gpu:
            op = gpu.LaunchFuncOp(
                kernel,
                self._indices(entry["grid"]),
                self._indices(entry["block"]),
                kernelOperands=list(map(self._argument, entry["arguments"])),
                dynamicSharedMemorySize=k.constant(int(entry["shared"]), INT32).ssa,
            )
        else:
            op = host.LaunchOp.create(operands=self._indices([0, 1]), properties={"kernel": kernel})
        op.attributes[host.ORIGINS] = texts_attr(entry["ops"])
        op.attributes[host.WORK] = _sizes(entry["flops"], entry["bytes"])
        k.place(op)

    def _indices(self, sizes: Sequence[object]) -> list[SSAValue]:
        return list(map(self._index, sizes))

    def _index(self, size: object) -> SSAValue:
        return self._k.index(parse_size(str(size)))

    def _argument(self, entry: Any) -> SSAValue:
        if "size" in entry:
            return self._index(entry["size"])
        return self._k.view(self._blocks[entry["memory"]], self._index(entry["offset"]), BYTE)


def _tensor_properties(entry: Any, number: int) -> dict[str, Attribute]:
    return {
        "label": text_attr(entry["name"]),
        "number": int_attr(number),
        "element": StringAttr(entry["dtype"]),
        "sizes": _sizes(*entry["shape"]),
    }
