"""The ops that Paddle's own optimisation passes make."""

from ap_dialects.pd_op.base import declare
from ap_dialects.pd_op.windows import conv_attributes

FcOp = declare("fc", "x w bias?", in_num_col_dims=1, activation_type="", padding_weights=False)
FusedGemmEpilogueOp = declare(
    "fused_gemm_epilogue", "x y bias", trans_x=False, trans_y=False, activation="none"
)
FusedFcElementwiseLayernormOp = declare(
    "fused_fc_elementwise_layernorm",
    "x w y bias0? scale? bias1?",
    x_num_col_dims=1,
    activation_type="",
    epsilon=1e-5,
    begin_norm_axis=1,
)
SkipLayernormOp = declare("skip_layernorm", "x y scale bias", epsilon=1e-5)
FusedEmbeddingEltwiseLayernormOp = declare(
    "fused_embedding_eltwise_layernorm", "ids* embs* bias scale", epsilon=1e-5
)
FusedConv2dAddActOp = declare(
    "fused_conv2d_add_act",
    "x filter bias? residual_data?",
    **conv_attributes(2),
    activation="relu",
    fuse_alpha=0.0,
)
DepthwiseConv2dBiasOp = declare("depthwise_conv2d_bias", "x filter bias?", **conv_attributes(2))
Conv2dTransposeBiasOp = declare(
    "conv2d_transpose_bias", "x filter bias output_size?", **conv_attributes(2), output_padding=()
)
FusionTransposeFlattenConcatOp = declare(
    "fusion_transpose_flatten_concat", "xs*", trans_axis=(), flatten_axis=1, concat_axis=0
)
