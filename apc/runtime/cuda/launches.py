"""A model's kernels on a device, and their launches for one set of sizes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from apc.runtime.cuda.driver import Device, Handle
from apc.runtime.errors import DeviceError, InputError
from apc.runtime.memory import address
from apc.runtime.sizes import compile_expressions
from apc.runtime.variant import Variant

_MAX_GRID = (2**31 - 1, 65535, 65535)
_NO_BLOCK = -1
"""Stands for an address of 0, so that every argument is an address plus a number."""


@dataclass(frozen=True)
class _Kernel:
    name: str
    function: Any
    block: tuple[int, ...]
    shared: int
    first: int
    """Where its arguments start among those of all the launches."""
    blocks: frozenset[int]
    """The blocks of memory that it is given."""


class Program:
    """Blocks of memory are numbered in the order: constants, arena, status, inputs, outputs."""

    def __init__(self, device: Device, variant: Variant) -> None:
        self.device, fields = device, json.loads(variant.interface)
        driver, launches = device.driver, fields["launches"]
        self.module = device.own(
            driver.cuModuleLoadData(variant.ptx.encode() + b"\0"), driver.cuModuleUnload
        )
        names = ["constants", "arena", "status"]
        names += [
            f"{side}{n}" for side in ("input", "output") for n in range(len(fields[f"{side}s"]))
        ]
        numbers = {name: number for number, name in enumerate(names)} | {None: _NO_BLOCK}
        functions = self._functions(launches)
        self.kernels: list[_Kernel] = []
        bases: list[int] = []
        for launch in launches:
            given = [numbers[argument.get("memory")] for argument in launch["arguments"]]
            name, block = launch["kernel"], tuple(map(int, launch["block"]))
            self.kernels.append(
                _Kernel(
                    name,
                    functions[name],
                    block,
                    int(launch["shared"]),
                    len(bases),
                    frozenset(given),
                )
            )
            bases += given
        self.bases = np.array(bases, np.intp)
        sizes = [size for launch in launches for size in launch["grid"]]
        sizes += [a.get("size", a.get("offset")) for each in launches for a in each["arguments"]]
        distinct: dict[str, int] = {}
        self._choices = [distinct.setdefault(size, len(distinct)) for size in sizes]
        self._evaluate = compile_expressions(list(fields["symbols"]), list(distinct))

    def sizes(self, symbols: Sequence[int]) -> tuple[int, ...]:
        """Every launch's grid, and then the number in every argument."""
        return tuple(map(self._evaluate(*symbols).__getitem__, self._choices))

    def _functions(self, launches: Sequence[Any]) -> dict[str, Any]:
        """A kernel has to ask for more than 48 KiB of shared memory before it is launched."""
        device, driver = self.device, self.device.driver
        needs: dict[str, int] = {}
        for launch in launches:
            needs[launch["kernel"]] = max(needs.get(launch["kernel"], 0), int(launch["shared"]))
        most, functions = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), dict[str, Any]()
        limit = driver.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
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


class Plan:
    """The first run launches each kernel, and later ones replay a graph of them. Where an address
    has changed since, only the nodes that use it are updated. The graph is built node by node,
    since capturing a stream would restrict what the rest of the process may do meanwhile."""

    def __init__(self, program: Program, symbols: Sequence[int]) -> None:
        self._program, self._driver = program, program.device.driver
        sizes, count = program.sizes(symbols), len(program.kernels)
        self._grids = [sizes[3 * number : 3 * number + 3] for number in range(count)]
        self._live = [number for number, grid in enumerate(self._grids) if 0 not in grid]
        for number in self._live:
            if any(size > most for size, most in zip(self._grids[number], _MAX_GRID, strict=True)):
                raise InputError(
                    f"the inputs are too large for the GPU: {program.kernels[number].name} would "
                    f"need a grid of {self._grids[number]}, and the limit is {_MAX_GRID}"
                )
        self._offsets = np.array(sizes[3 * count :], np.int64)
        self._arguments = np.empty_like(self._offsets)
        self._pointers = address(self._arguments) + 8 * np.arange(self._arguments.size)
        self._has_run = False
        self._graph: _Graph | None = None

    def launch(self, blocks: list[int], stream: Any) -> None:
        if not self._has_run or len(self._live) < 2:
            for _ in self._one_by_one(blocks, stream):
                pass
            self._has_run = True
            return
        graph, self._graph = self._graph, None  # one that is left half updated is dropped
        if graph is None:
            graph = self._record(blocks)
        elif graph.blocks != blocks:
            self._update(graph, blocks)
        self._graph = graph
        self._driver.cuGraphLaunch(graph.executable.value, stream)

    def time(self, blocks: list[int], stream: Any) -> list[float]:
        """Launch each kernel, wait, and give their seconds."""
        device, seconds = self._program.device, [0.0] * len(self._grids)
        marks = [device.mark(stream, timed=True)]
        marks += [device.mark(stream, timed=True) for _ in self._one_by_one(blocks, stream)]
        self._driver.cuEventSynchronize(marks[-1].value)
        for number, (start, end) in zip(self._live, pairwise(marks), strict=True):
            seconds[number] = self._driver.cuEventElapsedTime(start.value, end.value) / 1e3
        return seconds

    def _bind(self, blocks: list[int]) -> None:
        np.add(self._offsets, np.array([*blocks, 0])[self._program.bases], self._arguments)

    def _parameters(self, kernel: _Kernel) -> int:
        """The address of the addresses of its arguments, which the driver copies at once."""
        return address(self._pointers) + 8 * kernel.first

    def _one_by_one(self, blocks: list[int], stream: Any) -> Iterator[None]:
        self._bind(blocks)
        for number in self._live:
            kernel = self._program.kernels[number]
            geometry = *self._grids[number], *kernel.block, kernel.shared
            self._driver.cuLaunchKernel(
                kernel.function, *geometry, stream, self._parameters(kernel), 0
            )
            yield

    def _record(self, blocks: list[int]) -> "_Graph":
        device, driver, nodes = self._program.device, self._driver, list[_Node]()
        self._bind(blocks)
        source = device.own(driver.cuGraphCreate(0), driver.cuGraphDestroy)
        for number in self._live:
            kernel, launch = self._program.kernels[number], driver.api.CUDA_KERNEL_NODE_PARAMS()
            launch.func, launch.sharedMemBytes = kernel.function, kernel.shared
            launch.gridDimX, launch.gridDimY, launch.gridDimZ = self._grids[number]
            launch.blockDimX, launch.blockDimY, launch.blockDimZ = kernel.block
            launch.kernelParams = self._parameters(kernel)
            after = [node.handle for node in nodes[-1:]]
            handle = driver.cuGraphAddKernelNode(source.value, after, len(after), launch)
            nodes.append(_Node(handle, launch, kernel.blocks))
        executable = driver.cuGraphInstantiate(source.value, 0)
        return _Graph(source, device.own(executable, driver.cuGraphExecDestroy), nodes, blocks)

    def _update(self, graph: "_Graph", blocks: list[int]) -> None:
        """Launches of the graph that are already in a stream are not affected."""
        self._bind(blocks)
        moved = {number for number, block in enumerate(blocks) if block != graph.blocks[number]}
        for node in graph.nodes:
            if not moved.isdisjoint(node.blocks):
                self._driver.cuGraphExecKernelNodeSetParams(
                    graph.executable.value, node.handle, node.launch
                )
        graph.blocks = blocks


@dataclass(frozen=True)
class _Node:
    handle: Any
    launch: Any
    blocks: frozenset[int]


@dataclass
class _Graph:
    source: Handle
    """Kept, because its nodes name those of the executable."""
    executable: Handle
    nodes: list[_Node]
    blocks: list[int]
    """The addresses that the executable has."""
