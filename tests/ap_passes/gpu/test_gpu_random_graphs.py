"""Simulated GPU kernels equal the interpreter on random graphs.

`APC_RANDOM_GRAPHS=FIRST:STOP` runs other seeds than the few that are run by default.
"""

import os

import pytest

from ap_passes.gpu import gemm
from gpu.checking import check
from random_graphs import RandomGraph
from support import slow_after


class RandomGpuGraph(RandomGraph):
    def volume(self, x):
        """Smaller tensors, for the simulator's sake."""
        return 10 * super().volume(x)

    def __dir__(self):
        return [
            name for name in super().__dir__() if name not in ("op_scan", "op_scatter", "op_sort")
        ]


@pytest.mark.parametrize(
    "seed", slow_after(10, range(*map(int, os.environ.get("APC_RANDOM_GRAPHS", "0:40").split(":"))))
)
def test_random_graph(seed, monkeypatch):
    monkeypatch.setattr(gemm, "ENOUGH_BLOCKS", 4)
    graph = RandomGpuGraph(seed)
    outputs = graph.grow(graph.pick((2, 3, 4, 6)))
    check(graph, outputs, *(graph.sizes() for _ in range(4)), tolerance=1e-4)
