"""The trained PP-OCR models."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import apc
from support import need_model


def render(text, width, height=48):
    image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(image).text((8, 6), text, "black", ImageFont.load_default(30))
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1


def test_recognition_reads_back_rendered_text_at_any_width():
    folder = need_model("ocr_rec")
    alphabet = ["", *(folder / "characters.txt").read_text("utf-8").split("\n")[:6623], " "]
    model = apc.compile(folder)
    for text, width in (("Compiled 2027", 230), ("Total due 408.50 on 12 March", 437)):
        [scores] = model.run({"x": render(text, width)})
        assert "".join(alphabet[i] for i, _ in itertools.groupby(scores[0].argmax(-1))) == text


def test_detection_finds_the_text_and_explains_a_size_that_it_cannot_take():
    model = apc.compile(need_model("ocr_det"))
    [heat] = model.run({"x": render("Invoice 37", 320, 128)})
    assert heat[0, 0, 20:28, 30:120].mean() > 0.9
    assert heat[0, 0, 64:].max() < 0.1
    with pytest.raises(
        apc.InputError, match=r"\(1, 3, 100, 320\).*elementwise_add.*96 or 125 would do"
    ):
        model.run({"x": render("", 320, 100)})
