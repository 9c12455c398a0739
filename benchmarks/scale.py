"""Times import through fusion on graphs of 1,000 and 10,000 ops, in CPU seconds of the process."""

import argparse
import gc
import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from itertools import takewhile
from pathlib import Path
from typing import Any

from xdsl.context import Context

from ap_passes.indices.derive import DeriveIndicesPass
from ap_passes.pipelines import CpuPipeline
from apc.frontend.importer import import_program
from apc.frontend.source import Declaration, SourceOp, SourceProgram

MAX_RATIO = 12


class Writer:
    """Writes a legacy program, as its reader would."""

    def __init__(self) -> None:
        self.program = SourceProgram(Path("generated.pdmodel"), "legacy")

    def feed(self, *shape: int) -> str:
        name = f"x{len(self.program.feeds)}"
        self.program.feeds.append((name, name, Declaration("float32", shape)))
        return name

    def op(self, kind: str, *inputs: str | list[str], **attributes: Any) -> str:
        number = len(self.program.ops)
        name = f"t{number}"
        groups = [[value] if isinstance(value, str) else value for value in inputs]
        slots = dict(zip("XY", groups, strict=False))
        self.program.ops.append(SourceOp(kind, str(number), slots, {"Out": [name]}, attributes))
        return name

    def finish(self, *outputs: str) -> SourceProgram:
        self.program.fetches += [(name, name) for name in outputs]
        return self.program


def deep_chain(ops: int) -> SourceProgram:
    """Residual layers, with a softmax in each."""
    w = Writer()
    x = w.feed(-1, 16)
    weight = w.feed(16, 16)
    for _ in range(ops // 4):
        x = w.op("softmax", w.op("elementwise_add", w.op("relu", w.op("matmul_v2", x, weight)), x))
    return w.finish(x)


def trivial_chain(ops: int) -> SourceProgram:
    """No anchor ends a fusion."""
    w = Writer()
    x = w.feed(-1, 16)
    for _ in range(ops):
        x = w.op("tanh", x)
    return w.finish(x)


def wide_graph(ops: int) -> SourceProgram:
    """Branches from one value, each of which is an output."""
    w = Writer()
    x = w.op("relu", w.feed(-1, 16))
    return w.finish(
        *[w.op("sigmoid", w.op("matmul_v2", x, w.feed(16, 16))) for _ in range(ops // 2)]
    )


def broadcast_chain(ops: int) -> SourceProgram:
    """A sum of inputs, each with an unknown size of its own that may be 1."""
    w = Writer()
    x = w.feed(-1, 16)
    for _ in range(ops):
        x = w.op("elementwise_add", x, w.feed(-1, 16))
    return w.finish(x)


def _layers(w: Writer, count: int) -> list[str]:
    weight = w.feed(16, 16)
    return [w.op("matmul_v2", w.feed(-1, 16), weight) for _ in range(count)]


def layer_sum(ops: int) -> SourceProgram:
    """A sum of layers, each with an unknown batch of its own."""
    w = Writer()
    return w.finish(reduce(partial(w.op, "elementwise_add"), _layers(w, ops // 2)))


def layer_concat(ops: int) -> SourceProgram:
    """One concat of as many unknown sizes."""
    w = Writer()
    return w.finish(w.op("concat", _layers(w, ops), axis=0))


def growing_concat(ops: int) -> SourceProgram:
    """Each size is the sum of all before it."""
    w = Writer()
    x = w.feed(-1, 16)
    for _ in range(ops // 2):
        x = w.op("tanh", w.op("concat", [x, w.feed(-1, 16)], axis=0))
    return w.finish(x)


def shuffle_chain(ops: int) -> SourceProgram:
    """Views whose composition doubles in length with each step."""
    w = Writer()
    x = w.feed(-1, 60)
    for step in range(ops // 3):
        groups = 2 + step % 3
        x = w.op("reshape2", x, shape=[-1, groups, 60 // groups])
        x = w.op("reshape2", w.op("transpose2", x, axis=[0, 2, 1]), shape=[-1, 60])
    return w.finish(x)


GRAPHS = (
    deep_chain,
    trivial_chain,
    wide_graph,
    broadcast_chain,
    layer_sum,
    layer_concat,
    growing_concat,
    shuffle_chain,
)


def measure(graph: Callable[[int], SourceProgram], ops: int, whole: bool) -> dict[str, float]:
    """The seconds that each step takes."""
    program = graph(ops)
    seconds: dict[str, float] = {}
    passes = takewhile(lambda step: whole or step != DeriveIndicesPass(), CpuPipeline().passes())
    gc.collect()
    gc.disable()  # a single collection takes as long as all of the smaller graph
    start = time.process_time()
    module = import_program(program)
    seconds["import"] = time.process_time() - start
    for step in passes:
        start = time.process_time()
        step.apply(Context(), module)
        seconds[step.name] = time.process_time() - start
    gc.enable()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", help=", ".join(graph.__name__ for graph in GRAPHS))
    parser.add_argument("--ops", type=int, default=1000, help="of the smaller graph")
    parser.add_argument("--steps", action="store_true", help="show each pass too")
    parser.add_argument("--whole", action="store_true", help="go on to the llvm dialect")
    options = parser.parse_args()
    worst = 0.0
    print(f"{'':24}{options.ops:>9}{options.ops * 10:>9}{'ratio':>8}")
    chosen = [graph for graph in GRAPHS if graph.__name__ in options.graphs]
    for graph in chosen if options.graphs else GRAPHS:
        measure(graph, 20, options.whole)  # imports and caches
        small, large = (measure(graph, options.ops * times, options.whole) for times in (1, 10))
        total = sum(small.values()), sum(large.values())
        steps = {f"  {step}": (small[step], large[step]) for step in small if options.steps}
        for name, (few, many) in {graph.__name__: total, **steps}.items():
            print(f"{name:24}{few:9.2f}{many:9.2f}{many / few:8.1f}", flush=True)
        worst = max(worst, total[1] / total[0])
    if worst > MAX_RATIO:
        sys.exit(f"ten times the ops took {worst:.1f} times as long, and the limit is {MAX_RATIO}")


if __name__ == "__main__":
    main()
