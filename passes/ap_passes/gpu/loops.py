"""The schedule for a fusion of trivial ops: neighbouring threads take neighbouring vectors."""

from functools import partial

from ap_dialects import ap
from ap_dialects.expr import ceil_div
from ap_dialects.tensors import shape_of
from ap_passes.gpu.kernel import Site, Vectors, prepared
from ap_passes.gpu.threads import both
from ap_passes.kernel.axes import Loops, index_of, transposed_axis

THREADS = 256
CHEAP = 24
"""Up to this many instructions, a thread takes several vectors, to keep more loads in flight."""
PATCH_WIDTH = 8
"""In vectors. A block that transposes takes a patch, which uses whole lines on both sides."""


def elementwise(site: Site, _: None) -> None:
    for store in site.body.stores:
        shape, accesses = shape_of(store.value), site.body.accesses([store.result])
        loops = Loops.over(shape, range(len(shape)), accesses)
        if (across := transposed_axis(*loops.split(), accesses)) is None:
            _in_order(site, store, loops)
        else:
            _in_patches(site, store, loops, across)


def _in_order(site: Site, store: ap.StoreOp, loops: Loops) -> None:
    rank, is_cheap = len(store.space), site.body.cost([store.result]) <= CHEAP
    for k in site.kernels("loop", THREADS):
        vectors = Vectors(k, loops, [store.result])
        each = (2 if vectors.lanes.width >= 4 else 4) if is_cheap else 1
        each = min(each, int(ceil_div(vectors.count.static or each * THREADS, THREADS)))
        first = k.grid(ceil_div(vectors.count, each * THREADS)) * each * THREADS + k.thread
        k.write_where(
            (exists, prepared(k.body.at(vectors.lanes, index_of(rank, place)), [store]))
            for place, exists in (vectors.locate(first + i * THREADS) for i in range(each))
        )


def _in_patches(site: Site, store: ap.StoreOp, loops: Loops, across: int) -> None:
    outer, inner = loops.split()
    (outer, down), height = outer.apart(across), THREADS // PATCH_WIDTH
    for k in site.kernels("loop", THREADS):
        rows, columns = Vectors(k, down, None), Vectors(k, inner, [store.result])
        counts = ceil_div(rows.count, height), ceil_div(columns.count, PATCH_WIDTH)
        patches = Loops((*outer.axes, -2, -1), (*outer.sizes, *map(site.host.define, counts)))
        place = patches.locate(k, k.grid(patches.count))
        row, has_row = rows.locate(place[-2] * height + k.thread // PATCH_WIDTH)
        column, has_column = columns.locate(place[-1] * PATCH_WIDTH + k.thread % PATCH_WIDTH)
        point = k.body.at(columns.lanes, index_of(len(store.space), place, row, column))
        k.branch(both(has_row, has_column), partial(point.store, [store]))
