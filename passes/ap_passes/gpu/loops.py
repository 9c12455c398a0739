"""The schedule for a fusion of trivial ops: neighbouring threads take neighbouring vectors."""

from functools import partial

from ap_dialects import ap
from ap_dialects.expr import ceil_div
from ap_dialects.tensors import shape_of
from ap_passes.gpu.kernel import Site, Vectors, Write, deferred_store
from ap_passes.gpu.threads import both
from ap_passes.kernel.axes import Loops, index_of, transposed_axis
from ap_passes.kernel.builder import Condition

THREADS = 256
CHEAP = 24
"""Up to this many instructions, a thread takes several vectors, to keep more loads in flight."""
PATCH_WIDTH = 8
"""In vectors. A block that transposes takes a patch, to use whole cache lines on both sides."""
PATCH_HEIGHT = THREADS // PATCH_WIDTH

# Loops over patches are along no axis of the tensor, so they have numbers that no axis has.
_PATCH_ROW = -2
_PATCH_COLUMN = -1


def elementwise(site: Site, _: None) -> None:
    for store in site.body.stores:
        shape = shape_of(store.value)
        accesses = site.body.accesses([store.result])
        loops = Loops.over(shape, range(len(shape)), accesses)
        across = transposed_axis(*loops.split(), accesses)
        if across is None:
            _in_order(site, store, loops)
        else:
            _in_patches(site, store, loops, across)


def _in_order(site: Site, store: ap.StoreOp, loops: Loops) -> None:
    is_cheap = site.body.cost([store.result]) <= CHEAP
    for k in site.kernels("loop", THREADS):
        vectors = Vectors(k, loops, [store.result])
        unrolled = vectors.per_thread() if is_cheap else 1
        if vectors.count.static:
            unrolled = min(unrolled, int(ceil_div(vectors.count, THREADS)))
        per_block = unrolled * THREADS
        first = k.grid(ceil_div(vectors.count, per_block)) * per_block + k.thread
        writes: list[tuple[Condition, Write]] = []
        for turn in range(unrolled):
            place, exists = vectors.locate(first + turn * THREADS)
            point = k.body.at(vectors.lanes, index_of(len(store.space), place))
            writes.append((exists, deferred_store(point, [store])))
        k.write_where(writes)


def _in_patches(site: Site, store: ap.StoreOp, loops: Loops, across: int) -> None:
    outer, inner = loops.split()
    outer, down = outer.apart(across)
    for k in site.kernels("loop", THREADS):
        rows = Vectors(k, down, None)
        columns = Vectors(k, inner, [store.result])
        patch_rows = site.host.define(ceil_div(rows.count, PATCH_HEIGHT))
        patch_columns = site.host.define(ceil_div(columns.count, PATCH_WIDTH))
        patches = outer + Loops((_PATCH_ROW, _PATCH_COLUMN), (patch_rows, patch_columns))
        place = patches.locate(k, k.grid(patches.count))
        top = place.pop(_PATCH_ROW) * PATCH_HEIGHT
        left = place.pop(_PATCH_COLUMN) * PATCH_WIDTH
        row, has_row = rows.locate(top + k.thread // PATCH_WIDTH)
        column, has_column = columns.locate(left + k.thread % PATCH_WIDTH)
        point = k.body.at(columns.lanes, index_of(len(store.space), place, row, column))
        k.branch(both(has_row, has_column), partial(point.store, [store]))
