"""A model's launches for one set of input shapes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from apc.runtime.cuda.driver import Handle
from apc.runtime.cuda.program import Kernel, Program
from apc.runtime.errors import InputError
from apc.runtime.memory import address
from apc.runtime.plan import Plan, Shape

_MAX_GRID = (2**31 - 1, 65535, 65535)


class _Node(NamedTuple):
    handle: Any
    launch: Any
    blocks: frozenset[int]


class _Graph(NamedTuple):
    source: Handle
    """Kept, because its nodes name those of the executable."""
    executable: Handle
    nodes: list[_Node]
    blocks: list[int]
    """The addresses that the executable has."""


class Launches:
    """The first run launches each kernel, and later ones replay a graph of them. Where an address
    has changed since, only the nodes that use it are updated. The graph is built node by node,
    since capturing a stream would restrict what the rest of the process may do meanwhile."""

    def __init__(self, program: Program, plan: Plan, shapes: Sequence[Shape]) -> None:
        """It copies what it needs from the plan, which may then serve other shapes."""
        plan.update(list(shapes))
        self.output_shapes = plan.output_shapes
        self.arena_bytes = plan.arena_bytes
        self._program = program
        self._driver = program.device.driver
        self._grids: list[list[int]] = plan.words[program.grid_words].tolist()
        self._live = [number for number, grid in enumerate(self._grids) if 0 not in grid]
        for number in self._live:
            _check_grid(program.kernels[number], self._grids[number])
        self._offsets = plan.words[program.argument_words] + program.argument_starts
        self._arguments = np.empty_like(self._offsets)
        places = self._arguments.itemsize * np.arange(self._arguments.size, dtype=np.int64)
        self._pointers = address(self._arguments) + places
        self._has_run = False
        self._graph: _Graph | None = None

    def launch(self, blocks: list[int], stream: Any) -> None:
        if not self._has_run or len(self._live) < 2:
            for _ in self._one_by_one(blocks, stream):
                pass
            self._has_run = True
            return
        graph = self._graph
        self._graph = None  # one that is left half updated is dropped
        if graph is None:
            graph = self._record(blocks)
        elif graph.blocks != blocks:
            self._update(graph, blocks)
        self._graph = graph
        self._driver.cuGraphLaunch(graph.executable.value, stream)

    def time(self, blocks: list[int], stream: Any) -> list[float]:
        """Launch each kernel, wait, and give their seconds."""
        device = self._program.device
        seconds = [0.0] * len(self._grids)
        marks = [device.mark(stream, timed=True)]
        marks += [device.mark(stream, timed=True) for _ in self._one_by_one(blocks, stream)]
        self._driver.cuEventSynchronize(marks[-1].value)
        for number, (start, end) in zip(self._live, pairwise(marks), strict=True):
            seconds[number] = self._driver.cuEventElapsedTime(start.value, end.value) / 1e3
        return seconds

    def _bind(self, blocks: list[int]) -> None:
        np.add(
            self._offsets, np.array([*blocks, 0])[self._program.argument_blocks], self._arguments
        )

    def _parameters(self, kernel: Kernel) -> int:
        """The address of the addresses of its arguments, which the driver copies at once."""
        return address(self._pointers) + self._pointers.itemsize * kernel.first_argument

    def _one_by_one(self, blocks: list[int], stream: Any) -> Iterator[None]:
        self._bind(blocks)
        for number in self._live:
            kernel = self._program.kernels[number]
            geometry = *self._grids[number], *kernel.block, kernel.shared
            self._driver.cuLaunchKernel(
                kernel.function, *geometry, stream, self._parameters(kernel), 0
            )
            yield

    def _record(self, blocks: list[int]) -> _Graph:
        device = self._program.device
        driver = self._driver
        nodes: list[_Node] = []
        self._bind(blocks)
        source = device.own(driver.cuGraphCreate(0), driver.cuGraphDestroy)
        for number in self._live:
            kernel = self._program.kernels[number]
            launch = driver.api.CUDA_KERNEL_NODE_PARAMS()
            launch.func = kernel.function
            launch.sharedMemBytes = kernel.shared
            launch.gridDimX, launch.gridDimY, launch.gridDimZ = self._grids[number]
            launch.blockDimX, launch.blockDimY, launch.blockDimZ = kernel.block
            launch.kernelParams = self._parameters(kernel)
            after = [node.handle for node in nodes[-1:]]
            handle = driver.cuGraphAddKernelNode(source.value, after, len(after), launch)
            nodes.append(_Node(handle, launch, kernel.blocks))
        executable = device.own(
            driver.cuGraphInstantiate(source.value, 0), driver.cuGraphExecDestroy
        )
        return _Graph(source, executable, nodes, list(blocks))

    def _update(self, graph: _Graph, blocks: list[int]) -> None:
        """Launches of the graph that are already in a stream are not affected."""
        self._bind(blocks)
        moved = {number for number, block in enumerate(blocks) if block != graph.blocks[number]}
        for node in graph.nodes:
            if not moved.isdisjoint(node.blocks):
                self._driver.cuGraphExecKernelNodeSetParams(
                    graph.executable.value, node.handle, node.launch
                )
        graph.blocks[:] = blocks


def _check_grid(kernel: Kernel, grid: Sequence[int]) -> None:
    if any(size > most for size, most in zip(grid, _MAX_GRID, strict=True)):
        raise InputError(
            f"the inputs are too large for the GPU: {kernel.name} would need a grid of "
            f"{tuple(grid)}, and the limit is {_MAX_GRID}"
        )
