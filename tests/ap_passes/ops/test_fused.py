"""The ops that Paddle's optimisation passes make. Those that have no plain CPU kernel are
compared with the ops that they stand for."""

import numpy as np
import pytest
from exporting import F, op, paddle
from inputs import weight
from tables import Twin, comparisons

from apc.reference import Reference
from apc.verify.paddle_reference import paddle_config
from support import assert_same, need_model

NORM = {"Scale": weight(4), "Bias": weight(4, 1).ravel()}
FLASH = "out softmax softmax_lse seed_offset"
FILTER, BIAS = weight(4, 4, 1, 1), weight(4)


def constant(*shape):
    return paddle.assign(weight(*shape))


def biased(image):
    sums = op.conv2d(Input=image, Filter=FILTER)
    return op.elementwise_add(X=op.elementwise_add(X=sums, Y=BIAS, axis=1), Y=image)


def activated(name, alpha, beta, meaning):
    settings = {"fuse_activation": name, "fuse_alpha": alpha, "fuse_beta": beta}
    return Twin(
        lambda x, y: op.fused_elementwise_mul(X=x, Y=y, **settings),
        lambda x, y: meaning(op.elementwise_mul(X=x, Y=y)),
    )


def attention(q, k, v, scale, lead=None):
    """With a `lead`, a query sees the keys up to that far behind its own place."""
    q, k, v = (op.transpose2(X=x, axis=[0, 2, 1, 3]) for x in (q, k, v))
    scores = op.scale(X=op.matmul_v2(X=q, Y=k, trans_y=True), scale=scale)
    if lead is not None:
        future = op.tril_triu(
            X=op.fill_any_like(X=scores, value=-1e9), diagonal=lead + 1, lower=False
        )
        scores = op.elementwise_add(X=scores, Y=future)
    return op.transpose2(X=op.matmul_v2(X=op.softmax(X=scores), Y=v), axis=[0, 2, 1, 3])


def later_and_first(heads):
    """All but two of the queries, and one head of keys for both of theirs."""
    return [
        op.slice(Input=heads, axes=[a], starts=[s], ends=[e]) for a, s, e in ((1, 2, 99), (2, 0, 1))
    ]


def flash(q, kv):
    return op.flash_attn(q=q, k=kv, v=kv, causal=True, is_test=True, checked=False, outputs=FLASH)[
        0
    ]


def projected():
    return (weight(2, 5, 4) @ weight(4, 3, 6).reshape(4, 18) + weight(3, 6).ravel()).reshape(
        2, 5, 3, 2, 3
    )


BOTH = [
    Twin(
        lambda pixels: op.skip_layernorm(
            checked=False, X=pixels, Y=op.abs(X=pixels), epsilon=1e-4, begin_norm_axis=3, **NORM
        ),
        lambda pixels: op.layer_norm(
            X=op.sum(X=[pixels, op.abs(X=pixels)]), epsilon=1e-4, begin_norm_axis=3, **NORM
        ),
    ),
    Twin(
        lambda ids: op.fused_embedding_eltwise_layernorm(
            checked=False, Ids=[ids, ids], Embs=[weight(3, 4), weight(5, 4)], **NORM
        ),
        lambda ids: op.layer_norm(
            X=op.lookup_table_v2(Ids=ids, W=weight(3, 4) + weight(5, 4)[:3]),
            begin_norm_axis=2,
            **NORM,
        ),
    ),
    Twin(
        lambda: op.fused_fc_elementwise_layernorm(
            checked=False,
            X=weight(2, 3),
            W=weight(3, 4),
            Y=weight(2, 4),
            Bias0=BIAS,
            Scale=NORM["Scale"],
            Bias1=NORM["Bias"],
            activation_type="relu",
        ),
        lambda: op.layer_norm(
            X=np.maximum(weight(2, 3) @ weight(3, 4) + BIAS, 0) + weight(2, 4), **NORM
        ),
    ),
    Twin(
        lambda image: op.fused_conv2d_add_act(
            checked=False,
            outputs="Output",
            Input=image,
            Filter=FILTER,
            Bias=BIAS,
            ResidualData=image,
            activation="sigmoid",
        ),
        lambda image: op.sigmoid(X=biased(image)),
    ),
    Twin(
        lambda image: op.fusion_transpose_flatten_concat(
            checked=False, X=[image, image], trans_axis=[0, 2, 3, 1], flatten_axis=1, concat_axis=1
        ),
        lambda image: op.tile(
            X=op.reshape2(X=op.transpose2(X=image, axis=[0, 2, 3, 1]), shape=[0, -1]),
            repeat_times=[2],
        ),
    ),
    lambda image: op.fused_softmax_mask(
        X=image, Mask=op.reduce_max(X=image, dim=[1], keep_dim=True)
    ),
    Twin(
        lambda heads: flash(*later_and_first(heads)),
        lambda heads: (lambda q, kv: attention(q, kv, kv, 8**-0.5, 2))(*later_and_first(heads)),
    ),
    Twin(
        lambda heads: op.memory_efficient_attention(
            query=heads,
            key=heads,
            value=heads,
            causal=True,
            scale=0.5,
            dropout_p=np.float64(0),
            is_test=True,
            max_seqlen_q=-1.0,
            max_seqlen_k=-1.0,
            checked=False,
            outputs="output logsumexp seed_and_offset",
        )[0],
        lambda heads: attention(heads, heads, heads, 0.5, 0),
    ),
    Twin(
        lambda: op.multihead_matmul(
            Input=weight(2, 5, 4),
            W=weight(4, 3, 6),
            Bias=weight(3, 6),
            alpha=0.3,
            head_number=2,
            checked=False,
        ),
        lambda: op.reshape2(X=attention(*np.moveaxis(projected(), 2, 0), 0.3), shape=[0, 0, -1]),
    ),
    Twin(
        lambda: op.self_dp_attention(X=projected(), alpha=0.3, head_number=2, checked=False),
        lambda: attention(*np.moveaxis(projected(), 2, 0), 0.3),
    ),
    Twin(
        lambda image: op.depthwise_conv2d_bias(
            input=image,
            filter=weight(4, 1, 3, 3),
            bias=BIAS,
            groups=4,
            checked=False,
            outputs="out",
        ),
        lambda image: op.elementwise_add(
            X=op.conv2d(Input=image, Filter=weight(4, 1, 3, 3), groups=4), Y=BIAS, axis=1
        ),
    ),
]
LEGACY = [
    lambda tile: op.fc(
        Input=tile, W=weight(72, 3), Bias=weight(3), in_num_col_dims=2, activation_type="relu"
    ),
    lambda: op.fc(Input=weight(2, 3), W=weight(7, 9), padding_weights=True),
    lambda: op.fusion_repeated_fc_relu(
        X=weight(2, 3), W=[weight(3, 4), weight(4, 4)], Bias=[BIAS, BIAS], outputs="Out"
    ),
    Twin(
        lambda image: [
            conv(
                Input=image,
                Filter=FILTER,
                Bias=BIAS,
                ResidualData=image,
                fuse_residual_connection=True,
                fuse_activation="relu",
                checked=False,
                outputs="Output",
            )
            for conv in (op.conv2d, op.fused_conv2d)
        ],
        lambda image: [op.relu(X=biased(image)) for _ in range(2)],
    ),
    Twin(
        lambda pixels: op.conv2d_transpose_bias(
            Input=pixels, Filter=FILTER, Bias=BIAS, data_format="NHWC"
        ),
        lambda pixels: op.elementwise_add(
            X=op.conv2d_transpose(Input=pixels, Filter=FILTER, data_format="NHWC"), Y=BIAS
        ),
    ),
    activated("leaky_relu", 0.25, 0.0, lambda x: op.leaky_relu(X=x, alpha=0.25)),
    activated("clip", -1.0, 2.0, lambda x: op.clip(X=x, min=-1.0, max=2.0)),
    activated("relu6", 0.0, 6.0, lambda x: op.relu6(X=x)),
    activated("gelu_tanh", 0.0, 0.0, lambda x: op.gelu(X=x, approximate=True)),
    activated("swish", 1.0, 0.0, lambda x: op.swish(X=x)),
    Twin(
        lambda x: op.fused_matmul(
            X=x, Y=x, trans_y=True, matmul_alpha=0.5, fuse_activation="tanh", fused_output_scale=3.0
        ),
        lambda x: op.scale(
            X=op.tanh(X=op.matmul(X=x, Y=x, transpose_Y=True, alpha=0.5)), scale=3.0
        ),
    ),
    Twin(
        lambda fixed: op.fused_transpose(
            X=fixed,
            fused_squeeze2_axes=[1],
            axis=[1, 0],
            fused_reshape2_shape=[2, -1],
            checked=False,
        ),
        lambda fixed: op.reshape2(X=op.transpose2(X=fixed, axis=[2, 1, 0]), shape=[2, -1]),
    ),
]
PIR = [
    lambda x: paddle._pir_ops.trans_layout(x, [2, 0, 1]),
    Twin(
        lambda image: paddle._pir_ops.conv2d_transpose_bias(
            image,
            constant(4, 2, 2, 2),
            constant(2),
            [2, 2],
            [0, 0],
            [],
            [],
            "EXPLICIT",
            1,
            [1, 1],
            "NCHW",
        ),
        lambda image: F.conv2d_transpose(image, constant(4, 2, 2, 2), constant(2), stride=2),
    ),
    lambda tile: paddle._pir_ops.fc(tile, constant(12, 3), constant(3), 3, "relu", False),
    Twin(
        lambda: paddle._pir_ops.fused_softmax_mask_upper_triangle(constant(1, 2, 5, 5)),
        lambda: F.softmax(constant(1, 2, 5, 5) + paddle.triu(paddle.full([5, 5], -1e9), 1)),
    ),
    Twin(
        lambda pixels: paddle.incubate.nn.functional.fused_linear(
            pixels, constant(3, 4), constant(3), True
        ),
        lambda pixels: pixels @ constant(3, 4).T + constant(3),
    ),
    Twin(
        lambda pixels: paddle.incubate.nn.functional.fused_linear_activation(
            pixels, constant(4, 8), constant(8), activation="gelu"
        ),
        lambda pixels: F.gelu(pixels @ constant(4, 8) + constant(8), approximate=True),
    ),
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)


@pytest.mark.skipif(not paddle.base.core.is_compiled_with_onednn(), reason="Paddle has no oneDNN")
def test_a_model_that_was_saved_after_the_passes_of_onednn(tmp_path):
    graph = need_model("ocr_cls") / "inference.pdmodel"
    config = paddle_config(graph, graph.with_suffix(".pdiparams"))
    config.enable_new_ir(False)
    config.enable_onednn()
    config.set_optim_cache_dir(str(tmp_path))
    config.enable_save_optim_model(True)
    paddle.inference.create_predictor(config)
    [saved] = tmp_path.glob("*.pdmodel")
    assert b"fused_conv2d" in saved.read_bytes()
    feed = {"x": weight(2, 3, 48, 192)}
    assert_same(Reference(saved).run(feed), Reference(graph).run(feed))
