"""The OCR example's own work on a page, with stand-ins for its models."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from support import ROOT

ocr = SimpleNamespace(**runpy.run_path(ROOT / "examples" / "ocr.py"))


def stand_in(function):
    return SimpleNamespace(
        inputs=[SimpleNamespace(name="x")], run=lambda feed: [function(feed["x"])]
    )


def darkness(batch):
    assert all(side <= ocr.TILE and side % ocr.STRIDE == 0 for side in batch.shape[2:])
    return (1 - batch[:, :1]) / 2


def letter_by_shade(batch):
    """A black bar reads as A, and a grey one as B."""
    [line] = batch
    return np.eye(3)[[[1 if line[0, ocr.LINE_HEIGHT // 2].min() < -0.9 else 2]]]


@pytest.fixture
def reader():
    reader = object.__new__(ocr.Reader)
    reader.alphabet = ["", "A", "B"]
    reader.detector = stand_in(darkness)
    reader.classifier = stand_in(lambda batch: np.zeros((len(batch), 2)))
    reader.recogniser = stand_in(letter_by_shade)
    return reader


@pytest.mark.parametrize("size", [(1, 1), (1920, 33), (1921, 5), (7, 3649), (2000, 2000)])
def test_the_tiles_cover_a_page(reader, size):
    pixels = np.random.default_rng(0).integers(0, 256, size[::-1], np.uint8)
    heat = reader.heat_map(Image.fromarray(pixels).convert("RGB"))
    np.testing.assert_allclose(heat, 1 - pixels / 255, atol=1e-6)


def test_small_and_large_lines_are_each_read_once(reader, tmp_path):
    page = Image.new("L", (600, 9000), "white")
    for top, height, shade in [(50, 6, 0), (1821, 6, 60), (4000, 100, 0), (8900, 6, 60)]:
        ImageDraw.Draw(page).rectangle((100, top, 500, top + height), shade)
    page.save(tmp_path / "page.png")
    assert reader.read(tmp_path / "page.png") == ["A", "B", "A", "B"]


def test_of_two_scales_the_better_reading_stays():
    def line(text, centre, width, height):
        return ocr.Line(ocr.Box(centre, 1, width, height), text, worth=len(text))

    title = line("Title", 0, 500, 100)
    pieces = [line("Tit", -100, 300, 100), line("tle", 100, 300, 100)]
    blur = line("mm", 500j, 500, 100)
    small = [line("first", 480j, 500, 20), line("second", 520j, 500, 20)]
    assert ocr.merged([title, blur], [*pieces, *small]) == [title, *small]
