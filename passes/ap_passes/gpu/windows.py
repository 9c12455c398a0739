"""Depthwise convolution and pooling: a thread takes a vector of channels for a strip of outputs."""

from ap_dialects import ap
from ap_dialects.expr import ceil_div
from ap_dialects.expr.indexing import replaced
from ap_passes.gpu.kernel import Site, Vectors, prepared
from ap_passes.gpu.threads import both
from ap_passes.kernel.axes import Loops, index_of
from ap_passes.kernel.strips import Strip
from ap_passes.support.estimates import typical

THREADS = 128
LONGEST_STRIP = 4


def slide_window(site: Site, op: ap.ConvOp | ap.WindowOp) -> bool:
    if isinstance(op, ap.ConvOp) and not op.is_depthwise:
        return False
    slide, rank, width = op.slides[-1], len(op.shape), op.shape[-2]
    overlaps = slide.size > slide.stride and typical(width) >= 2 * LONGEST_STRIP
    length = LONGEST_STRIP // min(slide.stride, 2) if overlaps else 1
    loops = Loops(tuple(range(rank)), replaced(op.shape, -2, ceil_div(width, length)))
    for k in site.kernels("window", THREADS, may_assume=False):
        vectors = Vectors(k, loops, [*op.operands, *k.body.fusion.yielded])
        place, exists = vectors.locate(
            k.grid(ceil_div(vectors.count, THREADS)) * THREADS + k.thread
        )
        *line, strip, channel = index_of(rank, place)
        first, lanes = strip * length, vectors.lanes
        sums = Strip(k.body, op, lanes, [*line, first, channel], length).compute(checked=True)
        k.write_where(
            (
                both(exists, k.at_most((first + i + 1, width))),
                prepared(
                    k.body.at(lanes, [*line, k.clamped(first + i, width), channel], {op.result: v})
                ),
            )
            for i, v in enumerate(sums)
        )
    return True
