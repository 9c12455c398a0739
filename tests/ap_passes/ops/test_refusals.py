"""What cannot be computed as Paddle would is refused by name, when compiling or when running."""

import json

import numpy as np
import pytest
from exporting import F, feeds, op, save_legacy, save_pir
from inputs import floats, int32, weight

import apc
from apc.reference import Reference
from support import assert_same

LEGACY = {
    "gumbel_softmax": lambda x: op.gumbel_softmax(X=x),
    "fuse_activation = 'swish' with 2.0": lambda image: op.conv2d(
        Input=image, Filter=weight(2, 4, 1, 1), fuse_activation="swish", fuse_alpha=2.0
    ),
    "fuse_brelu": lambda image: op.conv2d(Input=image, Filter=weight(2, 4, 1, 1), fuse_brelu=True),
    "the input Bias": lambda x: op.relu(X=x, Bias=weight(2), checked=False),
    "static side": lambda matrix: op.inverse(Input=op.matmul_v2(X=matrix, Y=matrix, trans_y=True)),
    "beta = 2": lambda x: op.swish(X=x, beta=2.0),
    "threshold = 4": lambda x: op.relu6(X=x, threshold=4.0),
    "interp_method = 'bilinear'": lambda image: op.nearest_interp_v2(X=image, out_h=2, out_w=2),
    "adaptive maxima": lambda image: op.pool2d(
        X=image, ksize=[2, 2], pooling_type="max", adaptive=True
    ),
    "rank depends": lambda x: op.softmax(X=op.squeeze2(X=x, axes=[])),
    "element types differ": lambda x, double: op.elementwise_add(X=x, Y=double),
    "int16": lambda x: op.cast(X=x, in_dtype=5, out_dtype=1),
    "is_test = False": lambda x: op.fake_quantize_dequantize_moving_average_abs_max(
        X=x, InScale=floats(1), is_test=False
    ),
    "highest level 448": lambda x: op.quantize_linear(
        X=x, Scale=floats(1), ZeroPoint=floats(0), quant_axis=-1, qmax=448, is_test=True
    ),
}
PIR = {
    "dropout.* training mode": lambda x: F.dropout(x),
    "rrelu.* training mode": lambda x: F.rrelu(x),
}
BAD_INPUTS = {
    "gather": lambda x: op.gather(X=x, Index=int32(4), axis=1),
    "gather_nd": lambda x: op.gather_nd(X=x, Index=int32(0, 4)),
    "take_along_axis": lambda x: op.take_along_axis(Input=x, Index=np.array([[[-5]]]), Axis=1),
    "scatter": lambda x: op.scatter(X=x, Ids=int32(0, 3, 1), Updates=x),
    "put_along_axis": lambda x: op.put_along_axis(
        Input=x, Index=np.array([[[4]]]), Value=x, Axis=1
    ),
    "top_k_v2": lambda x: op.top_k_v2(X=x, k=6),
    "one_hot": lambda ids: op.one_hot_v2(X=ids, depth=2),
    "do not fit it from this input's data": lambda x, picks: op.expand_v2(
        X=op.reduce_sum(X=x, dim=[0, 1], keep_dim=False),
        Shape=op.slice(
            Input=op.scale(X=picks, scale=0.0, bias=-2.0),
            axes=[0],
            starts=[0],
            ends=[1],
            decrease_axis=[0],
        ),
    ),
    "axis 0 to be 1": lambda x: op.softmax(X=op.squeeze2(X=x, axes=[0])),
    "pad3d": lambda volume: op.pad3d(X=volume, paddings=[0, 0, 0, 0, 4, 0], mode="reflect"),
    "crop": lambda x: op.crop_tensor(X=x, shape=[3, 4, 1], offsets=[1, 0, 0]),
}


@pytest.mark.parametrize(
    ("save", "message", "row"),
    [
        pytest.param(save, message, row, id=message)
        for save, rows in ((save_legacy, LEGACY), (save_pir, PIR))
        for message, row in rows.items()
    ],
)
def test_refused_when_compiling(save, message, row, tmp_path):
    with pytest.raises(apc.UnsupportedError, match=message):
        apc.compile(save([row], tmp_path))


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_refused_when_running(message, tmp_path):
    rows = [BAD_INPUTS[message]]
    model = apc.compile(save_legacy(rows, tmp_path))
    with pytest.raises(apc.InputError, match=message):
        model.run(feeds(rows)[0])


def test_an_operand_may_be_an_attribute_as_in_earlier_versions(tmp_path):
    rows = [lambda x: x.mean(1)]
    graph, [feed, _] = save_pir(rows, tmp_path), feeds(rows)
    document = json.loads(graph.read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    [mean] = [entry for entry in ops if entry["#"] == "1.mean"]
    del mean["I"][1]
    mean["A"].append({"N": "axis", "AT": {"#": "1.a_intarray", "D": [2]}})
    graph.write_text(json.dumps(document))
    assert_same(Reference(graph).run(feed), [feed["x"].mean(2)])
