"""Ops whose sizes depend on data, and sizes that are read from tensors."""

import numpy as np
from exporting import op, paddle
from inputs import int32
from tables import Twin, comparisons


def count(flags):
    """From 1 to 3, and unknown until the run."""
    return flags.astype("int64").sum() % 3 + 1


def boxes(grid):
    """[n, m, 4], many of them overlapping, and some with their corners the wrong way round."""
    corner = op.slice(Input=grid, axes=[2], starts=[0], ends=[1], decrease_axis=[2])
    size = op.slice(Input=grid, axes=[2], starts=[1], ends=[2], decrease_axis=[2])
    far = op.elementwise_add(X=corner, Y=op.scale(X=size, bias=1.4))
    return op.concat(X=[corner, far], axis=2)


def scores(grid):
    """[n, k, m]"""
    first = op.slice(Input=grid, axes=[3], starts=[0], ends=[1], decrease_axis=[3])
    return op.sigmoid(X=op.transpose2(X=first, axis=[0, 2, 1]))


def detect(kind, grid, outputs="Out Index NmsRoisNum", **settings):
    settings = {"score_threshold": 0.4, "nms_top_k": -1, "keep_top_k": -1} | settings
    return getattr(op, kind)(BBoxes=boxes(grid), Scores=scores(grid), outputs=outputs, **settings)


def nms(grid, **settings):
    return detect("multiclass_nms3", grid, **settings)


def matrix(grid, **settings):
    return detect("matrix_nms", grid, "Out Index RoisNum", **{"post_threshold": 0.3} | settings)


def boxes_for_each_class(**settings):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 3, (9, 3, 2))
    own = np.concatenate([corners, corners + rng.uniform(1, 3, (9, 3, 2))], 2).astype("float32")
    given = {"BBoxes": own, "Scores": rng.uniform(0, 1, (9, 3)).astype("float32")}
    settings |= {"score_threshold": 0.2, "nms_top_k": -1, "outputs": "Out Index NmsRoisNum"}
    return op.multiclass_nms3(**given, RoisNum=int32(4, 0, 5), **settings)


def assigned(x, flags):
    x = paddle.assign(x)
    return paddle.static.setitem(x, (slice(None), count(flags)), x[:, 0] * 2)


BOTH = [
    lambda flags: op.where_index(Condition=flags),
    lambda maybe_empty: op.where_index(Condition=maybe_empty),
    lambda x, flags: op.masked_select(X=x, Mask=flags),
    lambda image: op.scale(X=op.squeeze2(X=image, axes=[0, 1, -1]), scale=2.0),
    lambda maybe_one: op.squeeze2(X=op.unsqueeze2(X=maybe_one, axes=[0]), axes=[]),
    lambda grid: nms(grid),
    lambda grid: nms(grid, nms_top_k=5, keep_top_k=7, background_label=-1, normalized=False),
    lambda grid: nms(grid, nms_threshold=0.9, nms_eta=0.7, keep_top_k=40, background_label=2),
    lambda grid: nms(grid, score_threshold=2.0),
    lambda x: [x, *boxes_for_each_class(keep_top_k=5)],
    lambda grid: matrix(grid),
    lambda grid: matrix(grid, use_gaussian=True, nms_top_k=6, keep_top_k=9, normalized=False),
    lambda grid: matrix(grid, score_threshold=2.0),
]
LEGACY = [
    Twin(
        lambda grid: detect("multiclass_nms", grid, "Out", checked=False),
        lambda grid: nms(grid)[0],
    ),
]
PIR = [
    lambda ints: paddle.nonzero(ints),
    lambda x, mask: paddle.masked_select(x, mask),
    lambda x: x[x > 100].sum(),
    lambda x, y: x[x > 0].sum() + y[y > 1].mean(),
    lambda x, flags: x[flags] * paddle.nonzero(flags)[:, 1].astype("float32"),
    lambda x, flags: x[:, count(flags)],
    lambda x, flags: x[:, -count(flags)],
    lambda x, flags: x[:, -count(flags) :, : count(flags) - 3],
    lambda x, flags: paddle.tile(x, [1, count(flags), 1]),
    lambda x, flags: x.reshape([-1, (count(flags) - 1) // 2 + 1]),
    lambda flags: paddle.arange(count(flags) - 2, count(flags) * 3),
    lambda flags: paddle.full([count(flags), 2], 1.5),
    lambda ids: paddle.nn.functional.sequence_mask(ids),
    lambda image, flags: paddle.nn.functional.interpolate(image, [count(flags) * 4, 5]),
    lambda x, flags: x.reshape(paddle.assign(np.array([0, -1, 2])) + count(flags) // 4),
    lambda x, flags: x.reshape([2, count(flags) // 4 - 1]),
    lambda x, flags: x[:1].expand([count(flags), 4, count(flags) // 4 - 1]),
    assigned,
    lambda grid: paddle.vision.ops.nms(paddle.concat([grid[0, :, 0], grid[0, :, 0] + 1.5], 1), 0.2),
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
