"""Depthwise convolution and pooling: a thread takes a vector of channels for a strip of outputs."""

from ap_dialects import ap
from ap_dialects.expr import Expr, ceil_div
from ap_passes.gpu.kernel import Site, Vectors, Write, deferred_store
from ap_passes.gpu.threads import both
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.builder import Condition
from ap_passes.kernel.strips import Strip
from ap_passes.support.estimates import typical

THREADS = 128
LONGEST_STRIP = 4


def _strip_length(width: Expr, slide: ap.Slide) -> int:
    """A strip pays only where windows overlap, and a line is long enough for two."""
    if slide.size <= slide.stride or typical(width) < 2 * LONGEST_STRIP:
        return 1
    return LONGEST_STRIP if slide.stride == 1 else LONGEST_STRIP // 2


def slide_window(site: Site, op: ap.ConvOp | ap.WindowOp) -> bool:
    if isinstance(op, ap.ConvOp) and not op.is_depthwise:
        return False
    *leading, width, channels = op.shape
    length = _strip_length(width, op.slides[-1])
    loops = Loops.of([*leading, ceil_div(width, length), channels])
    for k in site.kernels("window", THREADS, may_assume=False):
        vectors = Vectors(k, loops, [*op.operands, *k.body.fusion.yielded])
        block = k.grid(ceil_div(vectors.count, THREADS))
        place, exists = vectors.locate(block * THREADS + k.thread)
        *line, number, channel = index_of(len(op.shape), place)
        first = number * length
        strip = Strip(k.body, op, vectors.lanes, [*line, first, channel], length)
        writes: list[tuple[Condition, Write]] = []
        for output, value in enumerate(strip.compute(checked=True)):
            is_wanted = both(exists, k.below(first + output, width))
            index = [*line, k.clamped(first + output, width), channel]
            point = k.body.at(vectors.lanes, index, {op.result: value})
            writes.append((is_wanted, deferred_store(point)))
        k.write_where(writes)
    return True
