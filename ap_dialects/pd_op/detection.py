"""Detectors' boxes, regions and suppression."""

from typing import Any

from ap_dialects.pd_op.base import declare

# Priors, anchors and their codes
PriorBoxOp = declare(
    "prior_box",
    "x image",
    min_sizes=(),
    max_sizes=(),
    aspect_ratios=(),
    variances=(),
    flip=True,
    clip=True,
    step_w=0.0,
    step_h=0.0,
    offset=0.5,
    min_max_aspect_ratios_order=False,
)
DensityPriorBoxOp = declare(
    "density_prior_box",
    "x image",
    fixed_sizes=(),
    fixed_ratios=(),
    densities=(),
    variances=(),
    clip=True,
    flatten_to_2d=False,
    step_w=0.0,
    step_h=0.0,
    offset=0.5,
)
AnchorGeneratorOp = declare(
    "anchor_generator",
    anchor_sizes=(),
    aspect_ratios=(),
    variances=(),
    stride=(16.0, 16.0),
    offset=0.5,
)
BoxCoderOp = declare(
    "box_coder",
    "prior_box prior_box_var? target_box",
    code_type="encode_center_size",
    box_normalized=True,
    axis=0,
    variance=(),
)
YoloBoxOp = declare(
    "yolo_box",
    "x img_size",
    anchors=(),
    class_num=1,
    conf_thresh=0.01,
    downsample_ratio=32,
    clip_bbox=True,
    scale_x_y=1.0,
    iou_aware=False,
    iou_aware_factor=0.5,
)

# Pooling regions
_BINS: dict[str, Any] = {"pooled_height": 1, "pooled_width": 1, "spatial_scale": 1.0}
RoiAlignOp = declare("roi_align", "x boxes boxes_num?", **_BINS, sampling_ratio=-1, aligned=False)
RoiPoolOp = declare("roi_pool", "x boxes boxes_num?", **_BINS)

# Non-maximum suppression
_NMS: dict[str, Any] = {
    "score_threshold": 0.0,
    "nms_top_k": -1,
    "keep_top_k": -1,
    "normalized": True,
    "background_label": 0,
}
MulticlassNms3Op = declare(
    "multiclass_nms3", "bboxes scores rois_num?", **_NMS, nms_threshold=0.3, nms_eta=1.0
)
MulticlassNmsOp = declare("multiclass_nms", "bboxes scores", **_NMS, nms_threshold=0.3, nms_eta=1.0)
MatrixNmsOp = declare(
    "matrix_nms",
    "bboxes scores",
    **_NMS,
    post_threshold=0.0,
    use_gaussian=False,
    gaussian_sigma=2.0,
)
NmsOp = declare("nms", threshold=1.0)

# Region proposals
GenerateProposalsOp = declare(
    "generate_proposals",
    "scores bbox_deltas im_shape anchors variances",
    pre_nms_top_n=6000,
    post_nms_top_n=1000,
    nms_thresh=0.5,
    min_size=0.1,
    eta=1.0,
    pixel_offset=True,
)
DistributeFpnProposalsOp = declare(
    "distribute_fpn_proposals",
    "fpn_rois rois_num?",
    min_level=2,
    max_level=5,
    refer_level=4,
    refer_scale=224,
    pixel_offset=True,
)
