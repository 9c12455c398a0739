"""A model's kernels on a device, and its list of launches."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from apc.runtime.cuda.driver import Device
from apc.runtime.errors import DeviceError
from apc.runtime.variant import Variant
from apc.runtime.weights import Extent

_NO_BLOCK = -1
"""Stands for an address of 0, so that every argument is an address plus a number."""
_WEIGHTS, _ARENA, _STATUS, _FIRST_INPUT = range(4)
"""The numbers of the blocks of memory. The outputs follow the inputs."""


class Kernel(NamedTuple):
    """What a launch is whatever the shapes."""

    name: str
    function: Any
    block: tuple[int, ...]
    shared: int
    first_argument: int
    """Among those of all the launches."""
    blocks: frozenset[int]
    """The blocks of memory that it is given."""


class Program:
    def __init__(self, device: Device, variant: Variant, weights: Sequence[Extent]) -> None:
        """`weights` says where each one is in their block."""
        self.device = device
        self._first_output = _FIRST_INPUT + len(variant.signature.inputs)
        driver = device.driver
        loaded = driver.cuModuleLoadData(variant.ptx.encode() + b"\0")
        self.module = device.own(loaded, driver.cuModuleUnload)
        launches = json.loads(variant.interface)["launches"]
        self.kernels = self._kernels(launches)
        arguments = [argument for launch in launches for argument in launch["arguments"]]
        self.grid_words = np.array([launch["grid"] for launch in launches], np.intp)
        """Where the plan has each launch's grid."""
        self.argument_words = np.array([argument["word"] for argument in arguments], np.intp)
        self.argument_blocks = np.array(list(map(self._block_of, arguments)), np.intp)
        self.argument_starts = np.array([_start_of(a, weights) for a in arguments], np.int64)
        """An argument is its word of the plan, plus its block's address, plus this."""

    def _kernels(self, launches: Sequence[Any]) -> list[Kernel]:
        functions = self._functions(launches)
        kernels: list[Kernel] = []
        first_argument = 0
        for launch in launches:
            name = launch["kernel"]
            block = tuple(map(int, launch["block"]))
            shared = int(launch["shared"])
            blocks = frozenset(map(self._block_of, launch["arguments"]))
            kernels.append(Kernel(name, functions[name], block, shared, first_argument, blocks))
            first_argument += len(launch["arguments"])
        return kernels

    def _block_of(self, argument: Any) -> int:
        kind = argument.get("memory")
        if kind == "input":
            return _FIRST_INPUT + argument["number"]
        if kind == "output":
            return self._first_output + argument["number"]
        return {"weight": _WEIGHTS, "arena": _ARENA, "status": _STATUS, None: _NO_BLOCK}[kind]

    def _functions(self, launches: Sequence[Any]) -> dict[str, Any]:
        """A kernel has to ask for more than 48 KiB of shared memory before it is launched."""
        device = self.device
        driver = device.driver
        needs: dict[str, int] = {}
        for launch in launches:
            needs[launch["kernel"]] = max(needs.get(launch["kernel"], 0), int(launch["shared"]))
        most = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        limit = driver.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        functions: dict[str, Any] = {}
        for name, shared in needs.items():
            if shared > most:
                raise DeviceError(
                    f"the kernel {name} needs {shared} bytes of shared memory, "
                    f"and {device.name} has {most}"
                )
            functions[name] = driver.cuModuleGetFunction(self.module.value, name.encode())
            if shared:
                driver.cuFuncSetAttribute(functions[name], limit, shared)
        return functions


def _start_of(argument: Any, weights: Sequence[Extent]) -> int:
    return weights[int(argument["number"])].offset if argument.get("memory") == "weight" else 0
