"""Groups whose sizes depend on data: equal elements, segments, and a detector's proposals."""

import numpy as np
from exporting import DTYPE, F, op, paddle
from inputs import floats, weight
from tables import comparisons


def proposals(image, **settings):
    anchors, variances = op.anchor_generator(
        Input=image,
        anchor_sizes=[16.0, 40.0],
        aspect_ratios=[1.0, 2.0],
        variances=[1.0, 1.0, 0.5, 0.5],
        stride=[8.0, 8.0],
        outputs="Anchors Variances",
    )
    frames = op.fill_constant_batch_size_like(Input=image, shape=[-1, 2])
    settings = {"pre_nms_topN": 9999, "post_nms_topN": 30, "min_size": 4.0, "eta": 1.0} | settings
    return op.generate_proposals_v2(
        Scores=image,
        BboxDeltas=op.conv2d(Input=image, Filter=weight(16, 4, 1, 1) / 9),
        ImShape=op.elementwise_add(X=frames, Y=floats(60, 75)),
        Anchors=anchors,
        Variances=variances,
        nms_thresh=0.7,
        outputs="RpnRois RpnRoiProbs RpnRoisNum",
        **settings,
    )


def second_stage(image):
    rois, scores, counts = proposals(image, pixel_offset=False)
    levels = {"min_level": 2, "max_level": 4, "refer_level": 4, "refer_scale": 28, "count": 3}
    outputs = "MultiFpnRois MultiLevelRoIsNum RestoreIndex"
    parts = op.distribute_fpn_proposals(FpnRois=rois, RoisNum=counts, outputs=outputs, **levels)
    bins = {"X": image, "pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.15}
    aligned = op.roi_align(ROIs=parts[1], RoisNum=parts[4], aligned=True, **bins)
    return [rois, scores, counts, *parts, aligned, op.roi_pool(ROIs=rois, RoisNum=counts, **bins)]


def assigned(x, index, value):
    return paddle.static.setitem(x + 0, index, value)


ASKED = {"return_inverse": True, "return_counts": True}
BOTH = [
    second_stage,
    lambda image: proposals(image, pre_nms_topN=40, post_nms_topN=99, eta=0.8),
    lambda image: proposals(image, min_size=500.0),
    lambda ints: op.unique(
        X=ints, is_sorted=True, return_index=True, **ASKED, outputs="Out Indices Index Counts"
    ),
    lambda ids: op.unique_consecutive(
        X=ids, dtype=DTYPE["int32"], **ASKED, outputs="Out Index Counts"
    ),
    lambda picks: [op.bincount(X=picks, minlength=n) for n in (0, 7)],
    lambda picks: op.bincount(X=picks, Weights=picks),
    lambda matrix, ids: [
        op.segment_pool(
            X=matrix, SegmentIds=op.cumsum(X=op.reduce_max(X=ids, dim=[1])), pooltype=kind
        )
        for kind in ("SUM", "MEAN", "MAX")
    ],
    lambda x, ids: op.repeat_interleave(
        X=x,
        RepeatsTensor=op.reduce_min(X=op.slice(Input=ids, axes=[0], starts=[0], ends=[1]), dim=[0]),
        dim=2,
    ),
    lambda longs: op.gather_tree(Ids=longs, Parents=op.elementwise_mod(X=longs, Y=np.array([5]))),
]
PIR = [
    lambda maybe_empty: paddle.unique(maybe_empty.floor()),
    lambda x, y, flags: assigned(x, flags, y[flags]),
    lambda x, mask: assigned(x, np.s_[:, :, mask], x[:, :, mask] * 2),
    lambda x, ids: paddle.topk(x, ids.max() + 1),
    lambda image: F.interpolate(image.tile([9]), scale_factor=0.7, mode="bilinear"),
]

test_interpreted, test_compiled = comparisons(BOTH, pir=PIR)
