"""Softmax on masked rows and far-apart scores, to the last of Paddle's special cases."""

import numpy as np
from exporting import F, paddle, paddle_answers, save_pir

import apc
from apc.reference import Reference


def softmaxes(matrix):
    results = [F.softmax(matrix), F.softmax(matrix, 0), F.softmax(matrix.astype("float64"))]
    return [*results, paddle.log(results[0])]


def test_masks_and_the_clip(tmp_path):
    graph = save_pir([softmaxes], tmp_path)
    models = apc.compile(graph), Reference(graph)
    for length in (1, 3, 8, 13, 16, 1000):
        scores = np.random.default_rng(length).standard_normal((8, length), np.float32)
        scores[0] = -np.inf
        scores[1, 1:] = -np.inf
        scores[2] = np.finfo(np.float32).min
        scores[3] *= 100
        scores[:, -1] = -np.inf
        expected = paddle_answers(graph, {"matrix": scores})
        for model in models:
            for result, wanted in zip(model.run({"matrix": scores}), expected, strict=True):
                near_zero = 1e-6 * (wanted is expected[-1])  # the logarithm of almost 1
                np.testing.assert_allclose(result, wanted, rtol=2e-5, atol=near_zero)
