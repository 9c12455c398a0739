"""Trained models with loops, recurrent layers, NMS and ranks that depend on the input."""

import numpy as np
import pytest

import apc
from apc.verify.paddle_reference import paddle_reference
from support import assert_same, need_model, need_module, slow

RNG = np.random.default_rng(0)


def image(*shape):
    return RNG.standard_normal(shape, np.float32)


def faces(batch, *size):
    sizes = np.full((batch, 2), size, np.float32)
    return {"image": image(batch, 3, *size), "im_shape": sizes, "scale_factor": sizes / 100}


FEEDS = {
    "crnn-lstm-spanish": [{"x": image(batch, 3, 32, 100)} for batch in (1, 3)],
    "mtcnn-pnet": [
        {"x": image(2, 3, 12, 12)},
        {"x": image(1, 3, 12, 50)},
        {"x": image(1, 3, 41, 37)},
    ],
    "blazeface": [faces(1, 64, 96), faces(2, 96, 128)],
}


@pytest.mark.parametrize("name", [name if name == "mtcnn-pnet" else slow(name) for name in FEEDS])
def test_paddles_answers(name):
    need_module("paddle")
    folder = need_model(f"published/{name}")
    reference = paddle_reference(folder / "inference.pdmodel", folder / "inference.pdiparams")
    model = apc.compile(folder)
    for feed in FEEDS[name]:
        with np.errstate(over="ignore"):  # one output of blazeface is a placeholder of 1.8e279
            assert_same(model.run(feed), reference.run(feed))
