"""Makes the version-1 files beside it: `PYTHONPATH=tests python tests/version1/make.py`.

They stand for the files that users hold. Never make them again: a later release must open them.
"""

import tempfile
from pathlib import Path

import apc
from tiny_models import BIAS, WEIGHT, Pir, write_stateful
from version1 import FOREIGN, NATIVE, VERSION_1

CPUS = NATIVE, FOREIGN


def write_model(folder):
    """It has named sizes, a condition, weights, an arena, a failure and work for threads."""
    g = Pir()
    table = g.weight("table", WEIGHT)
    rows = g.op("embedding", g.input("ids", -1, dtype="int64"), table)
    scores = g.op("add", g.op("matmul", g.input("x", -1, 3), table), g.weight("b", BIAS))
    return g.save(folder, y=g.op("add", g.op("softmax", scores, axis=-1), rows), rows=rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        graph = write_model(Path(folder))
        for target in (*CPUS, "cuda"):
            built = apc.build(graph, target, dims={"x": ["batch", 3]})
            built.save(VERSION_1 / f"dense-{target}.apc")
        stateful = write_stateful(Path(folder) / "stateful")
        for target in CPUS:
            apc.build(stateful, target).save(VERSION_1 / f"stateful-{target}.apc")
    for target in CPUS:
        apc.build(VERSION_1 / "loop.mlir", target).save(VERSION_1 / f"loop-{target}.apc")
