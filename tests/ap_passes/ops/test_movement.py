"""Shapes, rearranging, padding, slicing, gathering and creation."""

import numpy as np
from exporting import DTYPE, F, op, paddle
from inputs import floats, int32, weight
from tables import Twin, comparisons

END = 2**31 - 1
INT64 = DTYPE["int64"]


def size(x, axis):
    return op.slice(Input=op.shape(Input=x), axes=[0], starts=[axis], ends=[axis + 1])


def sliced(x, axis, *bounds, **attributes):
    return [op.slice(Input=x, axes=[axis], starts=[a], ends=[b], **attributes) for a, b in bounds]


def computed_slice(x, **arguments):
    return op.slice(Input=x, axes=[2], starts=[0], ends=[END], infer_flags=[-1], **arguments)


def strided(x, axis, *bounds, **attributes):
    attributes |= {"Input": x, "axes": [axis], "infer_flags": [1]}
    return [op.strided_slice(starts=[a], ends=[b], strides=[c], **attributes) for a, b, c in bounds]


def padded(x, modes="constant reflect replicate circular", **attributes):
    return [op.pad3d(X=x, mode=mode, **attributes) for mode in modes.split()]


def assigned(x, index, value):
    return paddle.static.setitem(x + 0, index, value)


def pad2d_in_3d(image, mode):
    volume = op.unsqueeze2(X=image, axes=[2])
    return op.squeeze2(X=padded(volume, mode, paddings=[3, 0, 1, 2, 0, 0], value=2.0)[0], axes=[2])


BOTH = [
    lambda x, scalar: [op.shape(Input=x), op.size(Input=x), op.assign(X=scalar)],
    lambda image: [op.reshape2(X=image, shape=s) for s in ([0, 2, -1], [0, 0, 0, -1, 1], [-1])],
    lambda maybe_empty: op.reshape2(X=maybe_empty, shape=[0, 3, 1]),
    lambda maybe_empty: op.reshape2(X=maybe_empty, shape=[-1, 1, 3]),
    lambda: op.reshape2(X=op.fill_constant(shape=[2, 0]), shape=[0, 5]),
    lambda x: op.reshape2(X=x, ShapeTensor=[size(x, 2), int32(-1)], shape=[1, 1]),
    lambda x: op.reshape2(X=x, Shape=int32(-1, 2), shape=[-1, 4]),
    lambda image: op.flatten_contiguous_range(X=image, start_axis=1, stop_axis=-2),
    lambda scalar: op.flatten_contiguous_range(X=scalar, start_axis=0, stop_axis=-1),
    lambda fixed: [op.squeeze2(X=fixed, axes=axes) for axes in ([], [0], [-2, 2])],
    lambda x: [op.unsqueeze2(X=x, axes=[2, 0, -1]), op.unsqueeze2(X=x, AxesTensor=int32(1))],
    lambda fixed: op.expand_v2(X=fixed, shape=[2, -1, 5, 6]),
    lambda maybe_one, x: op.expand_v2(X=maybe_one, Shape=op.shape(Input=x)),
    lambda vector, x: op.expand_as_v2(X=vector, Y=x, target_shape=[-1, 4, -1]),
    lambda fixed: op.expand_as_v2(X=fixed, target_shape=[3, 2, 6]),
    lambda vector, picks: op.meshgrid(
        X=[vector, op.cast(X=picks, in_dtype=2, out_dtype=5)], count=2
    ),
    lambda x, y: op.broadcast_tensors(X=[op.reduce_max(X=x, dim=[0]), y], count=2),
    lambda image: op.transpose2(X=image, axis=[2, 0, -1, 1]),
    lambda x: [op.tile(X=x, repeat_times=times) for times in ([3], [2, 1, 2, 1])],
    lambda x: op.tile(X=x, repeat_times_tensor=[size(x, 0), int32(1)], repeat_times=[-1, 1]),
    lambda maybe_empty: [
        op.tile(X=maybe_empty, repeat_times=[2, 2]),
        op.flip(X=maybe_empty, axis=[0]),
    ],
    lambda x: op.repeat_interleave(X=x, Repeats=3, dim=2),
    lambda x: op.flip(X=x, axis=[0, -1]),
    lambda x: [op.roll(X=x, shifts=[-7, 2], axis=[2, 0]), op.roll(X=x, shifts=[3])],
    lambda maybe_empty: op.roll(X=maybe_empty, shifts=[1], axis=[0]),
    lambda x, y: [op.concat(X=[x, y, x], axis=-1), op.concat(X=[x, y], AxisTensor=int32(1))],
    lambda maybe_empty: op.concat(X=[maybe_empty, weight(2, 3)]),
    lambda x, y, scalar: [op.stack(X=[x, y], axis=-2), op.stack(X=[scalar, scalar])],
    lambda x: [op.tril_triu(X=x, diagonal=d, lower=low) for d, low in ((1, True), (-2, False))],
    lambda image: op.pixel_shuffle(X=image, upscale_factor=2),
    lambda pixels: op.pixel_shuffle(
        X=op.tile(X=pixels, repeat_times=[3]), upscale_factor=2, data_format="NHWC"
    ),
    lambda tile: op.pixel_unshuffle(X=tile, downscale_factor=3),
    lambda: op.pixel_unshuffle(X=weight(1, 4, 6, 3), downscale_factor=2, data_format="NHWC"),
    lambda image: op.channel_shuffle(X=image, groups=2),
    lambda tile: op.channel_shuffle(X=tile, groups=3, data_format="NHWC"),
    lambda image: op.temporal_shift(X=op.concat(X=[image, op.abs(X=image)]), seg_num=2),
    lambda: op.temporal_shift(
        X=weight(6, 2, 2, 10), seg_num=3, shift_ratio=0.35, data_format="NHWC"
    ),
    lambda x: op.pad(X=x, paddings=[1, 0, 0, 0, 2, 3], pad_value=-1.5),
    lambda volume: padded(volume, paddings=[1, 2, 3, 0, 0, 2], value=7.0),
    lambda volume: padded(
        volume, "reflect", Paddings=int32(0, 1, 2, 0, 1, 1), paddings=[], data_format="NDHWC"
    ),
    lambda volume: padded(volume, "constant replicate", paddings=[-1, 2, 1, -3, 0, 0]),
    lambda x: sliced(x, 2, (1, -1), (-3, END), (-100, 7), (4, 2), (6, 9)),
    lambda x: sliced(x, 0, (1, 2), (-1, END), (-2, -1), decrease_axis=[0]),
    lambda vector: sliced(vector, 0, (2, 3), decrease_axis=[0]),
    lambda x: op.slice(Input=x, axes=[2, 0], starts=[1, 0], ends=[4, -1]),
    lambda x: computed_slice(x, EndsTensorList=[size(x, 0)]),
    lambda x: computed_slice(x, StartsTensor=op.scale(X=size(x, 0), scale=-1.0, bias=4.0)),
    lambda x: strided(x, 2, (1, END, 2), (-2, 0, -1), (END, -END, -3), (0, 7, 4)),
    lambda x: strided(x, 0, (5, -1, -1), (-30, 2, 1), (9, -30, -2)),
    lambda x: op.crop_tensor(X=x, shape=[2, -1, 3], offsets=[1, 1, 2]),
    lambda x: [op.diagonal(Input=x, offset=k, axis1=-1, axis2=0) for k in (0, 1, -2)],
    lambda matrix: op.diag_v2(X=matrix, offset=1),
    lambda: [op.diag_v2(X=weight(3), offset=k, padding_value=9.0) for k in (2, -1)],
    lambda x: op.split(X=x, num=2, axis=1, count=2),
    lambda x: op.split(X=x, sections=[1, -1, 2], axis=2, count=3),
    lambda x: op.split(
        X=x,
        SectionsTensorList=[int32(3), int32(1)],
        sections=[-1, -1],
        AxisTensor=int32(1),
        count=2,
    ),
    lambda x: [*op.unbind(X=x, axis=1, count=4), *op.unstack(X=x, axis=-2, num=4, count=4)],
    lambda ids: [op.lookup_table_v2(Ids=ids, W=weight(3, 5), padding_idx=p) for p in (-1, 1)],
    lambda x, picks: [op.gather(X=x, Index=picks), op.gather(X=x, Index=picks, Axis=int32(-1))],
    lambda x: [op.gather(X=x, Index=i, axis=1) for i in (np.array(2), int32(-1, 0))],
    lambda x, picks: op.gather(X=x, Index=op.unsqueeze2(X=picks, axes=[1])),
    lambda x, signed_picks: op.gather_nd(X=x, Index=signed_picks),
    lambda x: op.index_select(X=x, Index=int32(2, -1, 2), dim=2),
    lambda matrix, ids: op.index_sample(X=matrix, Index=ids),
    lambda matrix, signed_picks: op.take_along_axis(Input=matrix, Index=signed_picks, Axis=1),
    lambda matrix, signed_picks: op.take_along_axis(Input=matrix, Index=signed_picks, Axis=0),
    lambda ids: [op.one_hot_v2(X=ids, depth=4), op.one_hot_v2(X=ids, depth_tensor=int32(3))],
    lambda: [op.fill_constant(shape=s, value=v) for s, v in (([], 1.5), ([2, 3], -np.inf))],
    lambda x: op.fill_constant(ShapeTensorList=[size(x, 2), int32(2)], value=7.9, dtype=INT64),
    lambda x, scalar: op.fill_constant(ShapeTensor=op.shape(Input=x), ValueTensor=scalar),
    lambda x: op.fill_constant_batch_size_like(
        Input=x, shape=[2, -1], input_dim_idx=2, output_dim_idx=1, value=3.0
    ),
    lambda x: [op.fill_any_like(X=x, value=2.5), op.fill_any_like(X=x, value=1.0, dtype=0)],
    lambda: op.assign(X=np.array([2**62 + 1, -5])),
    lambda: [op.assign(X=floats(np.inf, -np.inf)), op.assign(X=np.array([True, False]))],
    lambda x: op.range(Start=int32(-1), End=size(x, 2), Step=int32(3)),
    lambda x: op.range(Start=size(x, 0), End=int32(1), Step=int32(-2)),
    lambda: [op.range(Start=floats(0), End=floats(end), Step=floats(0.1)) for end in (1, 0.3, 0.7)],
    lambda x: op.linspace(Start=floats(-1), Stop=floats(2), Num=size(x, 0), dtype=5),
    lambda: [op.linspace(Start=int32(1), Stop=int32(9), Num=int32(n), dtype=2) for n in (1, 4)],
    lambda: [op.eye(num_rows=3), op.eye(num_rows=2, num_columns=4, dtype=INT64)],
    lambda ids: op.sequence_mask(X=ids, maxlen=4, out_dtype=DTYPE["float32"]),
    lambda maybe_empty: op.is_empty(X=maybe_empty),
    lambda matrix: [
        op.diag_embed(Input=matrix),
        op.diag_embed(Input=matrix, offset=-2, dim1=2, dim2=0),
    ],
    lambda: [
        op.fill_diagonal(X=weight(8, 3), value=2.0, offset=k, wrap=w)
        for k in (0, 1, -1)
        for w in (False, True)
    ],
    lambda: [
        op.fill_diagonal_tensor(X=weight(3, 2, 4), Y=weight(2, 2), offset=k, dim1=2, dim2=0)
        for k in (1, -2)
    ],
    lambda: op.logspace(Start=floats(-1), Stop=floats(2), Num=int32(5), Base=floats(3), dtype=5),
    lambda pixels: op.add_position_encoding(
        X=op.reduce_max(X=pixels, dim=[1]), alpha=0.5, beta=2.0
    ),
]
LEGACY = [
    lambda x, fixed: [
        op.crop(X=fixed, shape=[2, 1, 3], offsets=[1, 0, 2]),
        op.crop(X=op.concat(X=[x, x], axis=1), Y=x, Offsets=int32(0, 3, 0)),
    ],
    Twin(
        lambda: op.fill(value=[1.5, 2.0], shape=[2], dtype=5), lambda: op.assign(X=floats(1.5, 2))
    ),
    lambda x: [op.share_data(X=x), op.fill_any(X=op.abs(X=x), value=2.0)],
    lambda x: op.shape(Input=op.empty(ShapeTensorList=[size(x, 0), int32(2)])),
    Twin(lambda x: op.fill_zeros_like(X=x, checked=False), lambda x: op.scale(X=x, scale=0.0)),
    lambda x: [op.reshape(X=x, shape=[0, -1]), op.transpose(X=x, axis=[1, 2, 0])],
    lambda image: [op.flatten2(X=image, axis=axis) for axis in (0, 2, 4)],
    lambda x: [op.expand(X=x, expand_times=[2, 1, 3]), op.reverse(X=x, axis=[1])],
    lambda image: op.shuffle_channel(X=image, group=2),
    lambda x: computed_slice(x, StartsTensor=int32(-1), EndsTensor=int32(0), decrease_axis=[2]),
    lambda x: strided(x, 1, (2, 3, 1), decrease_axis=[1]),
    lambda ids: op.lookup_table(Ids=op.unsqueeze2(X=ids, axes=[2]), W=weight(3, 5), padding_idx=0),
    lambda: [op.fill_constant(shape=[1], str_value=s) for s in ("-inf", "nan", "1e-3")],
    lambda: op.fill_constant(shape=[1], dtype=INT64, str_value=str(2**40 + 1)),
    lambda x: op.set_value(
        Input=op.abs(X=x),
        axes=[2],
        starts=[1],
        ends=[-1],
        steps=[2],
        shape=[1],
        values=[2.5],
        dtype=5,
    ),
    lambda x: op.set_value(
        Input=op.abs(X=x),
        ValueTensor=weight(4),
        axes=[2],
        starts=[1],
        ends=[2],
        steps=[1],
        decrease_axes=[2],
    ),
    Twin(
        lambda fixed: [op.squeeze(X=fixed, axes=[1]), op.unsqueeze(X=fixed, axes=[1])],
        lambda fixed: [op.squeeze2(X=fixed, axes=[1]), op.unsqueeze2(X=fixed, axes=[1])],
    ),
    Twin(lambda x: op.flatten(X=x, axis=2), lambda x: op.flatten2(X=x, axis=2)),
    Twin(
        lambda x, vector: op.expand_as(X=vector, target_tensor=x),
        lambda x, vector: op.expand_v2(X=vector, Shape=op.shape(Input=x)),
    ),
    Twin(
        lambda ids: op.one_hot(X=op.unsqueeze2(X=ids, axes=[2]), depth=3),
        lambda ids: op.one_hot_v2(X=ids, depth=3),
    ),
    Twin(
        lambda image: [
            op.pad2d(X=image, paddings=[1, 2, 3, 0], mode=mode, pad_value=2.0)
            for mode in ("constant", "edge")
        ],
        lambda image: [pad2d_in_3d(image, mode) for mode in ("constant", "replicate")],
    ),
    Twin(
        lambda: op.assign_value(shape=[2], dtype=5, fp32_values=[1.5, 2.0]),
        lambda: op.assign(X=floats(1.5, 2)),
    ),
]
PIR = [
    lambda image: [
        paddle._pir_ops.reverse(image, [0, 3]),
        paddle._pir_ops.shuffle_channel(image, 2),
    ],
    lambda x: [x[1], x[:, -1], x[..., ::-1], x[None, 1:, :, 1::2], x[-1, 2, -2]],
    lambda x: x[:, :, : paddle.shape(x)[2] // 2],
    lambda x: x[paddle.shape(x)[0] - 1],
    lambda x, picks: [x[picks], x[:, picks]],
    lambda x, ids: x[ids, ids],
    lambda x: x.reshape([paddle.numel(x) // paddle.shape(x)[0], -1]),
    lambda x: x.reshape([paddle.shape(x)[:2].prod(), -1]),
    lambda x: paddle.zeros(paddle.gather(paddle.shape(x), paddle.assign(int32(2, 0)))),
    lambda x: paddle.ones([(paddle.shape(x)[2] / 2).astype("int32"), paddle.shape(x)[0] % 4]),
    lambda x: paddle.ones(
        [paddle.ceil(paddle.shape(x)[0].astype("float32") * 0.75).astype("int64")]
    ),
    lambda x: paddle.arange(paddle.shape(x)[2], dtype="float32"),
    lambda: [
        paddle.arange(0, 0.3, 0.1),
        paddle.arange(0, 0.6, 0.2, "float64"),
        paddle.arange(3, 3),
    ],
    lambda: [paddle.full([2], v, "int64") for v in (2**40 + 1, -(2**63))],
    lambda x: [
        paddle.full([2], -np.inf),
        paddle.full_like(x, np.inf),
        paddle.zeros_like(x, "int32"),
    ],
    Twin(lambda: paddle.full([2], np.nan), lambda: paddle.zeros([2]) / paddle.zeros([2])),
    lambda: paddle.full([1], 1 / 3, "float64"),
    lambda x: assigned(x, np.s_[:, 1:3, ::2], 7),
    lambda x, y: assigned(x, np.s_[1:, :, -1], y[1:, :, 0]),
    lambda x, y: assigned(x, np.s_[None, ..., 8:0:-3], y[..., 1:2]),
    lambda x: assigned(x, np.s_[:, :, 6:], 2),
    lambda x: assigned(paddle.empty(paddle.shape(x)), np.s_[:], x),
    lambda x: assigned(paddle._pir_ops.empty_like(x, x.dtype, paddle.CPUPlace()), np.s_[:], 1),
    lambda x: paddle._pir_ops.fill_(x + 1, 3.0),
    lambda line, image: [F.pad(line, [2, 1], "reflect"), F.pad(image, [1, 0, 2, 3], value=1.0)],
    lambda image: F.pad(image, paddle.shape(image).astype("int32") % 3),
    lambda x: [*paddle.chunk(x, 2, 1), paddle.moveaxis(x, 0, 2), paddle.repeat_interleave(x, 2)],
    lambda x, ids: paddle.take_along_axis(x, ids.unsqueeze(1), 1),
    lambda vector, x: [vector.expand_as(x), paddle.outer(vector, vector)],
]

test_interpreted, test_compiled = comparisons(BOTH, LEGACY, PIR)
