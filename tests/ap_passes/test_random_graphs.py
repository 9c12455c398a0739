"""Compiled code stays within the interpreter's bounds on random graphs, for tame and awkward data.

`APC_RANDOM_GRAPHS=FIRST:STOP` runs other seeds than the few that are run by default.
"""

import os

import pytest
from xdsl.utils.exceptions import InterpretationError

import apc
from awkward_data import DRAWS
from bounds import assert_within, bounds_of
from graphs import EVERY_SCHEDULE, HOST, compile_module, run_guarded
from random_graphs import AwkwardGraph
from support import slow, slow_after

CLOSE_CALLS = [slow(seed, id=f"kept-{seed}") for seed in (620, 1125, 1690, 2035)]
"""Tiles at the limit of Winograd's method, and a size that simplifies after its tensor is made."""


def seeds(quick, total):
    """Those past the quick ones are slow tests."""
    first, stop = map(int, os.environ.get("APC_RANDOM_GRAPHS", f"0:{total}").split(":"))
    return slow_after(quick, range(first, stop))


@pytest.mark.parametrize("seed", [*seeds(12, 150), *CLOSE_CALLS])
def test_random_graph(seed):
    graph = AwkwardGraph(seed)
    module = graph.module(graph.grow(graph.pick((1, 2, 3, 4, 6, 8))))
    processor = EVERY_SCHEDULE[seed // 2 % len(EVERY_SCHEDULE)] if seed % 2 else HOST
    model = compile_module(module.clone(), processor)
    for number, draw in enumerate([None, None, None, *DRAWS]):
        sizes = graph.sizes()
        feed = [
            draw(graph.rng, x.shape).astype(x.dtype) if draw and x.dtype.kind == "f" else x
            for x in graph.feed(sizes)
        ]
        try:
            expected = bounds_of(module, feed)
        except InterpretationError:
            with pytest.raises(apc.InputError):
                run_guarded(model, feed)
            continue
        results = run_guarded(model, feed, at_end=number % 2 == 0)
        for result, bounds in zip(results, expected, strict=True):
            assert_within(result, bounds, f"{draw and draw.__name__} of sizes {sizes}")
