"""Sorting, scans, and writing at positions."""

import numpy as np
from exporting import DTYPE, F, op, paddle
from inputs import floats, int32, weight
from tables import comparisons

PAIR = {"outputs": "Out Indices"}


def size(x, axis):
    return op.slice(Input=op.shape(Input=x), axes=[0], starts=[axis], ends=[axis + 1])


def put(x, index, values, reductions, axis=1, **attributes):
    arguments = {"Input": x, "Index": index, "Value": values, "Axis": axis, **attributes}
    return [op.put_along_axis(Reduce=name, **arguments) for name in reductions.split()]


def assigned(x, index, value):
    return paddle.static.setitem(x + 0, index, value)


def unpooled(image):
    pooled, places = F.max_pool2d(image, 3, 2, return_mask=True)
    return F.max_unpool2d(pooled, places, 3, 2, output_size=[6, 12])


BOTH = [
    lambda x: [
        *op.top_k_v2(X=x, k=3, **PAIR),
        *op.top_k_v2(X=x, k=2, axis=0, largest=False, **PAIR),
    ],
    lambda image: op.top_k_v2(
        X=op.flatten_contiguous_range(X=image, start_axis=1, stop_axis=3), K=size(image, 2), **PAIR
    ),
    lambda special, huge: [
        op.top_k_v2(X=x, k=2, largest=up) for x in (special, huge) for up in (True, False)
    ],
    lambda scalar: [*op.top_k_v2(X=scalar, **PAIR), *op.argsort(X=scalar, **PAIR)],
    lambda x: [*op.argsort(X=x, axis=0, **PAIR), *op.argsort(X=x, descending=True, **PAIR)],
    lambda special: [
        op.argsort(X=special, descending=d, stable=True, outputs="Indices") for d in (False, True)
    ],
    lambda double: [
        *op.kthvalue(X=double, k=2, axis=1, **PAIR),
        op.kthvalue(X=double, keepdim=True),
    ],
    lambda edges: [
        op.searchsorted(SortedSequence=floats(-3, 0, 0, 1, 6), Values=edges, right=r)
        for r in (False, True)
    ],
    lambda longs, ints: op.searchsorted(
        SortedSequence=op.argsort(X=longs), Values=ints, out_int32=True
    ),
    lambda unit: [
        op.cumprod(X=unit, dim=0),
        op.cumprod(X=unit, dim=-1, exclusive=True, reverse=True),
    ],
    lambda maybe_empty, scalar: [
        op.cumsum(X=maybe_empty, axis=0, exclusive=True),
        op.cumsum(X=scalar),
    ],
    lambda edges: op.logcumsumexp(X=op.clip(X=edges, min=-99.0, max=99.0), axis=0),
    lambda x: op.logcumsumexp(X=x, axis=0, flatten=True, exclusive=True, reverse=True),
    lambda special: op.cummax(x=special, outputs="out indices"),
    lambda ints: op.cummin(x=ints, axis=0, dtype=DTYPE["int32"], outputs="out indices"),
    lambda x, y: [
        op.scatter(X=x, Ids=int32(2, 0, 2), Updates=y, overwrite=o) for o in (True, False)
    ],
    lambda: op.scatter(X=weight(4, 2), Ids=np.array([[-1], [1]]), Updates=weight(2, 2)),
    lambda: op.scatter(X=weight(4, 2), Ids=np.array(1), Updates=weight(2)),
    lambda x, signed_picks, matrix: op.scatter_nd_add(X=x, Index=signed_picks, Updates=matrix),
    lambda x, y: op.index_add(X=x, Index=int32(1, 3, 1, 0), AddValue=y, axis=1),
    lambda x, signed_picks: [
        op.index_put(x=x, indices=[signed_picks, np.array([1, -1])], value=floats(7), accumulate=a)
        for a in (False, True)
    ],
    lambda x, flags: op.index_put(x=x, indices=[flags], value=floats(2), accumulate=True),
    lambda matrix, ids: put(matrix, ids, op.abs(X=matrix), "assign add mul mean amax amin"),
    lambda matrix, ids: put(
        matrix, ids, op.abs(X=matrix), "add multiply mean amin", 0, Include_self=False
    ),
    lambda longs: put(longs, np.array([[[0, -1], [0, 2]]]), longs, "assign mean"),
    lambda: op.multiplex(X=[weight(3, 2), -weight(3, 2)], Ids=int32(1, 0, 1)[:, None]),
    lambda tile: op.fold(
        X=op.flatten_contiguous_range(X=tile, start_axis=1, stop_axis=2),
        output_sizes=[5, 6],
        kernel_sizes=[2, 3],
        strides=[2, 1],
        paddings=[1, 1, 0, 1],
        dilations=[1, 2],
    ),
    lambda x: [op.overlap_add(X=x, hop_length=3, axis=axis) for axis in (0, -1)],
    lambda x: [op.frame(X=x, frame_length=3, hop_length=2, axis=axis) for axis in (0, -1)],
]
LEGACY = [
    lambda maybe_empty: op.top_k_v2(X=maybe_empty, k=2, **PAIR),
    lambda matrix: op.top_k(X=matrix, k=2, **PAIR),
    lambda: op.unpool(
        X=weight(1, 2, 1, 2),
        Indices=int32(0, 7, 5, 2).reshape(1, 2, 1, 2),
        ksize=[2, 2],
        unpooling_type="max",
        output_size=[2, 4],
    ),
    lambda: op.unpool3d(
        X=weight(2, 1, 1, 1, 1),
        Indices=int32(3, 6).reshape(2, 1, 1, 1, 1),
        ksize=[2, 2, 2],
        output_size=[2, 2, 2],
    ),
]
PIR = [
    lambda scalar: [*paddle.cummax(scalar, 0), *paddle.kthvalue(scalar, 1), paddle.median(scalar)],
    lambda x: [paddle.sort(x, 1), paddle.quantile(x, 0.3, 1)],
    lambda x: [paddle.median(x, 1), paddle.median(x), paddle.median(x, 2, mode="min")[0]],
    lambda special, longs: [paddle.median(special, 0, keepdim=True), paddle.median(longs, 1)],
    lambda x: paddle.ones(paddle.cumsum(paddle.shape(x))),
    lambda x, picks: [assigned(x, picks, 1.0), assigned(x, np.s_[:, picks], x[:, :1] * 2)],
    lambda x, ids, vector: assigned(x, (ids, ids), vector),
    lambda x, flags, mask: [assigned(x, flags, 1.0), assigned(x, np.s_[:, :, mask], 3.0)],
    lambda x, picks: paddle.index_fill(x, picks, 2, -1.0),
    lambda ids, matrix: paddle.scatter_nd(ids.unsqueeze(-1), matrix, [5]),
    lambda x, y: paddle.scatter_nd_add(x, paddle.zeros([2, 0], "int64"), paddle.stack([x, y])),
    lambda fixed: paddle.gather_nd(fixed, paddle.zeros([2, 0], "int64")),
    lambda tile: unpooled(tile),
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
